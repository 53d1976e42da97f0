"""All that one build read, and how another process compares that with what it would read."""

import locale
import os
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from onecopy._once.inputs.files import FileStates
from onecopy._once.inputs.fingerprint import Absent, Fingerprint
from onecopy._once.inputs.folder_stamps import View, view_of
from onecopy._once.inputs.variables import Variable
from onecopy._util import rng_state
from onecopy._util.digests import digest_of_repr

# The states of a process have keys that read well in a message. These two are followed by a name.
VARIABLE = "the environment variable "
GENERATOR = "the random state of "
ENVIRONMENT = "the environment, all of which it reads or hands to a child process"
PROCESS = "the process, worker or GPU that it asks for"
PYTHON_SETTINGS = "Python's hash seed, time zone or encoding"
TORCH_SETTINGS = "torch's default dtype or device"


def _torch_settings(torch: Any) -> str:
    if torch is None:
        return "torch.float32 cpu"  # as they will be once it is imported
    return f"{torch.get_default_dtype()} {torch.get_default_device().type}"


class Snapshot:
    """The state of this process before a build, apart from its modules' variables."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self.generators = rng_state.global_states()
        torch: Any = sys.modules.get("torch")
        process: Any = sys.modules.get("multiprocessing.process")
        has_cuda = torch is not None and torch.cuda.is_initialized()
        self.cuda_generator = torch.cuda.get_rng_state().tolist() if has_cuda else None
        self._others = {
            ENVIRONMENT: sorted(self._environment.items()),
            PROCESS: (
                process.current_process().name if process else "MainProcess",
                torch.cuda.current_device() if has_cuda else 0,
            ),
            PYTHON_SETTINGS: (
                self._environment.get("PYTHONHASHSEED"),
                (time.timezone, time.tzname, locale.getpreferredencoding(False)),
            ),
            TORCH_SETTINGS: _torch_settings(torch),
        }

    def digest(self, key: str) -> str:
        states: Mapping[str, object] = self._others
        for prefix, named in (VARIABLE, self._environment), (GENERATOR, self.generators):
            if key.startswith(prefix):
                states, key = named, key.removeprefix(prefix)
                break
        return digest_of_repr(states.get(key))


class Difference(NamedTuple):
    """An input that is not the builder's."""

    name: str
    own: object  # a digest of what this process has


class Record(NamedTuple):
    """The inputs of a build, as digests."""

    states: dict[str, str]
    variables: dict[Variable, str | None]  # in the order in which they were read. None for an absent one
    files: FileStates
    view: View
    doubt: str | None  # a way in which it may have read more. Only the builder's own job overlooks that
    generators: dict[str, object]  # the final states of the global generators that it changed

    def differences(self, fingerprint: Fingerprint, paths: set[str]) -> list[Difference]:
        """What this process would read otherwise. `paths` are those that the call names."""
        snapshot = Snapshot()
        found = [
            Difference(key, own)
            for key, state in self.states.items()
            if (own := snapshot.digest(key)) != state
        ]
        if (folder := self.view.other_folder(view := view_of({*paths, *self.view.folders}))) is not None:
            found.append(Difference(f"the folder that {folder} leads to", view.folders.get(folder)))
        for variable, state in self.variables.items():
            if state is not None and not found:
                variable.load(fingerprint)
            try:
                value = variable.value(fingerprint)
                digest = None if type(value) is Absent else fingerprint.digest_of(value, variable)
            except Exception:
                digest = os.urandom(16).hex()
            if digest != state:
                found.append(Difference(describe(variable), digest))
        if not found and (file := self.files.difference()) is not None:
            found.append(Difference(*file))
        return found


def describe(variable: Variable) -> str:
    if not variable.names:
        return f"a global of {variable.module}"
    return ".".join((variable.module, *variable.names)).removeprefix("__main__.")
