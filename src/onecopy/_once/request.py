"""What one call of once() asks for, as far as that is known before the build runs."""

import functools
from types import MethodType
from typing import Any

from onecopy._format.pytypes.attributes import attributes_of
from onecopy._launch import command_line
from onecopy._once.inputs.fingerprint import Fingerprint, Incomparable, name_of, state_of
from onecopy._shm.rendezvous import key_of
from onecopy._util.messages import printable

_FUNCTION = "its code, or a value that is bound to it"


class Call:
    """A build with its arguments."""

    def __init__(self, build: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.run = functools.partial(build, *args, **kwargs)
        while isinstance(build, functools.partial):
            build, args, kwargs = build.func, build.args + args, build.keywords | kwargs
        self.full_name = name_of(build)
        self.name = printable(self.full_name.rpartition(".")[2])
        self.values = {
            **{f"argument {number}": value for number, value in enumerate(args, 1)},
            **{f"argument {printable(name)}=": kwargs[name] for name in sorted(kwargs)},
            "the order of the keywords": tuple(kwargs),
            _FUNCTION: build,
        }


class Request:
    """A call, digested. `parts` has a text for each thing that must agree, and `key` covers them all."""

    def __init__(self, call: Call) -> None:
        self.fingerprint = Fingerprint()
        self.obstacle: str | None = None  # why no other process can use the result
        self.parts: dict[str, str] = {}
        self._values = call.values
        self._states: dict[str, str] = {}
        self._owner: dict[str, object] = {}
        for name, value in call.values.items():
            try:
                self.parts[name] = self.fingerprint.digest_of(value, name)
            except Incomparable as error:
                self.obstacle = f"{name} is or holds a {error}, which cannot be compared"
        directory = command_line.working_directory()
        self.parts["the working directory"] = directory
        self.parts["the command line"] = ascii(command_line.command_line())
        self.key = key_of(self.parts)
        self.paths = {directory, *self.fingerprint.texts}  # any string may name one

    def note_states(self) -> None:
        """Call before the build, for `changed_part`."""
        self._states = {
            name: state_of(value) if name in self.fingerprint.with_memos else self.parts[name]
            for name, value in self._values.items()
        }
        self._owner = _outline(self._values[_FUNCTION])

    def changed_part(self) -> str | None:
        if _outline(self._values[_FUNCTION]) != self._owner:
            return "the object that it is a method of"
        return next(
            (name for name, state in self._states.items() if state_of(self._values[name]) != state), None
        )


def _outline(build: object) -> dict[str, object]:
    """Which objects the attributes of a method's instance are, with their lengths.

    The digest has only the attributes that the method reads, and the others may lead to a whole model.
    """
    if type(build) is not MethodType or isinstance(build.__self__, type):
        return {}
    attributes = attributes_of(build.__self__).items()
    return {name: (id(value), type(value) in (list, dict, set) and len(value)) for name, value in attributes}
