"""Notes what a build reads while it runs: in its thread, in the threads that it starts, and in its forks."""

import fcntl
import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType, FrameType
from typing import Any

from onecopy._hooks import Patch
from onecopy._once.guards.call_watch import watching_calls
from onecopy._once.inputs import libraries, record, tracer, variables
from onecopy._once.inputs.events import (
    CALLS,
    EVENTS,
    SKIPPED_CALLS,
    SKIPPED_MODULES,
    Note,
    doubts_of,
    unaudited_calls,
)
from onecopy._once.inputs.files import FileLog
from onecopy._once.inputs.fingerprint import Absent, Fingerprint, Incomparable, state_of
from onecopy._once.inputs.folder_stamps import SYSTEM_FOLDERS, view_of
from onecopy._once.inputs.record import GENERATOR, Record, Snapshot, describe
from onecopy._once.inputs.variables import Variable
from onecopy._os import syscalls
from onecopy._os.descriptors import Descriptor
from onecopy._util import rng_state
from onecopy._util.signals import is_from_signal_handler

_ADD_SEALS, _NO_GROWING = 1033, 4  # F_ADD_SEALS and F_SEAL_GROW, which some builds of `fcntl` lack
_RANK_LIBRARIES = {"mpi4py", "horovod"}  # they keep the rank in compiled code


class Recorder:
    """The listener of one build's tracers. Each `Note` is a call of one of its `note_` methods."""

    events = EVENTS

    def __init__(self, fingerprint: Fingerprint, paths: set[str]) -> None:
        self.obstacle: str | None = None  # why no other process can use the result
        self._fingerprint, self._paths = fingerprint, paths
        self._before = Snapshot()
        self._doubt: str | None = None
        self._states = {record.PYTHON_SETTINGS}
        self._seeded: set[str] = set()
        self._variables: dict[Variable, str | None] = {}
        self._values: dict[Variable, str] = {}  # their digests without memos, to see whether they change
        self._deferred: dict[Variable, None] = {}  # those that an import may yet bring
        self._files = FileLog()
        self._has_moved = False  # to another working directory
        self._tracers: list[tracer.Tracer] = []
        self._lock = threading.RLock()
        self._pid, self._is_over = os.getpid(), False
        self._journal: Descriptor | None = None  # where forked children append their notes
        # The calls after `from os import stat` pass the watcher by.
        self._unwatched = {id(getattr(owner, name)): note for owner, name, note in unaudited_calls()}
        fingerprint.texts.clear()
        for path in paths:
            self.note_file("name", path)

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, name, _ in unaudited_calls():
                listener = partial(_report, f"{owner.__name__}.{name}")
                stack.enter_context(watching_calls(Patch.UNAUDITED_CALLS, owner, name, listener))
            try:
                self._start_tracer()
                yield
            finally:
                self._stop_tracers()

    def _stop_tracers(self) -> None:
        self._is_over = True
        for each in self._tracers:
            each.stop()

    def _start_tracer(self) -> None:
        self._tracers.append(started := tracer.Tracer(self))  # Patch.TRACER
        if not self._is_over:
            started.start()

    def on_call(self, frame: FrameType) -> int:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if (notes := CALLS.get((module, code.co_name))) is not None:
            self._take(notes, frame)
            return tracer.REPEAT
        if (module, code.co_name) in SKIPPED_CALLS or SKIPPED_MODULES.match(module) or _is_gc_callback(code):
            return tracer.SKIP
        if not libraries.is_standard(module) and libraries.package_of(module) != "onecopy":
            self._take(self._notes_of_code, frame)
        return tracer.IGNORE

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        self._take(EVENTS[event], *arguments)

    def _notes_of_code(self, frame: FrameType) -> Iterator[Note]:
        module = str(frame.f_globals.get("__name__"))
        yield "module", module
        for variable in variables.read_by(frame.f_code, frame.f_globals, self._fingerprint):
            yield "variable", variable
        if not libraries.is_library(module):
            yield from (("constant", text) for text in frame.f_code.co_consts if type(text) is str)
            yield from doubts_of(frame.f_code)

    def _take(self, notes: Callable[..., Iterator[Note]], *arguments: Any) -> None:
        """Apply some notes. A failure here must not become the build's."""
        try:
            for note in notes(*arguments):
                self._apply(note)
        except Exception as error:
            self._apply(("obstacle", f"what it reads could not be recorded ({type(error).__name__})"))
            if is_from_signal_handler(error):
                raise

    def _apply(self, note: Note) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                getattr(self, f"note_{note[0]}")(*note[1:])
        elif note[0] == "thread":
            self.note_thread(note[1])
        elif self._journal is not None and note[0] != "seed":  # a child's generators are its own
            try:
                os.write(self._journal.fd, pickle.dumps(note))
            except OSError:  # the build has ended, and this child lives on
                self._stop_tracers()

    def note_obstacle(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def note_doubt(self, reason: str) -> None:
        self._doubt = self._doubt or reason

    def note_state(self, key: str) -> None:
        self._states.add(key)

    def note_seed(self, generator: str) -> None:
        """A generator that is seeded before its first draw is no input."""
        if generator in self._seeded:
            return
        before = self._before.generators
        if generator in before and rng_state.global_states()[generator] != before[generator]:
            self.note_state(GENERATOR + generator)
        self._seeded.add(generator)

    def note_module(self, module: str) -> None:
        self._fingerprint.packages.add(libraries.package_of(module))
        if module.startswith("torch.distributed"):
            self.note_doubt("it asks torch.distributed")

    def note_move(self, pid: int) -> None:
        self._has_moved = True
        if pid != self._pid:
            self.note_obstacle("its child process changes the working directory")

    def note_file(self, action: str, path: str) -> None:
        if not SYSTEM_FOLDERS.match(path):
            outcome = getattr(self._files, action)(os.path.abspath(path) if self._has_moved else path)
            if outcome is False:
                self.note_obstacle(f"it reads from {path}, which is a pipe or a device")
        elif action == "read" and path.endswith(("/environ", "/cmdline", "/stdin")):
            self.note_obstacle(f"it reads {path}")
        elif action == "read" and (path.endswith("random") or "/fd/" in path):
            self.note_doubt(f"it reads {path}")

    def note_constant(self, text: str) -> None:
        if text.strip("./") and "\n" not in text:  # only dots and slashes are a separator, as in `split(".")`
            self.note_file("name", text)

    def note_variable(self, variable: Variable, may_defer: bool = True) -> None:
        if variable in self._variables:
            return
        fingerprint = self._fingerprint
        value = variable.value(fingerprint)
        if type(value) is Absent:
            if may_defer:
                self._deferred[variable] = None
            elif value.attributes and not libraries.is_library(value.module):
                self._variables[variable] = None
            return
        if may_defer and id(value) in self._unwatched:
            self._apply(self._unwatched[id(value)])
        try:
            self._variables[variable] = digest = fingerprint.digest_of(value, variable)
            self._values[variable] = state_of(value) if variable in fingerprint.with_memos else digest
        except Incomparable as error:
            self._variables[variable] = None
            self.note_obstacle(
                f"it reads {describe(variable)}, which is or holds a {error} and cannot be compared"
            )
        while fingerprint.texts:
            self.note_constant(fingerprint.texts.pop())

    def note_thread(self, thread: Any) -> None:
        run = thread.run

        def traced() -> None:
            del thread.run
            self._start_tracer()
            run()

        thread.run = traced

    def note_fork(self) -> None:
        self.note_doubt("it starts a child process")
        if self._journal is None:
            unnamed = Descriptor(syscalls.memfd_create("notes"))
            self._journal = Descriptor(os.open(f"/proc/self/fd/{unnamed.fd}", os.O_RDWR | os.O_APPEND))

    def _notes_of_children(self) -> Iterator[Note]:
        if self._journal is None:
            return
        fcntl.fcntl(self._journal.fd, _ADD_SEALS, _NO_GROWING)
        with open(f"/proc/self/fd/{self._journal.fd}", "rb") as file, suppress(EOFError):
            while True:
                yield pickle.load(file)

    def _last_notes(self) -> Iterator[Note]:
        """What only the end of the build shows."""
        for variable, digest in list(self._values.items()):
            if state_of(variable.value(self._fingerprint)) != digest:
                yield "obstacle", f"it changes {describe(variable)}"
        yield from self._notes_of_children()
        yield from (("variable", variable, False) for variable in list(self._deferred))
        packages = self._fingerprint.packages
        yield from (("obstacle", f"it uses {package}") for package in packages & _RANK_LIBRARIES)
        yield from (("doubt", f"it uses {package}") for package in libraries.may_open_files_unseen(packages))
        if Snapshot().cuda_generator != self._before.cuda_generator:
            yield "obstacle", "it starts CUDA, or draws from its generator"
        if "torch" in packages:
            yield "state", record.TORCH_SETTINGS
        if self._journal is not None:  # a child's draws leave no trace here
            if packages & {"numpy", "pandas", "scipy"}:
                yield "state", GENERATOR + "numpy"
            if "torch" in packages:
                yield "state", GENERATOR + "torch"

    def finish(self) -> Record:
        self._take(self._last_notes)
        before, after = self._before.generators, rng_state.global_states()
        if "torch" in after and "torch" not in before:  # the build has imported it
            torch = sys.modules["torch"]
            first = torch.Generator().manual_seed(torch.initial_seed()).get_state().numpy().tobytes()
            if after["torch"] == first:
                del after["torch"]
            elif "torch" not in self._seeded:
                self.note_doubt("it draws from an unseeded generator")
        changed = {
            name: state for name, state in after.items() if name in self._seeded or state != before.get(name)
        }
        self._states.update(GENERATOR + name for name in changed.keys() - self._seeded)
        states = {key: self._before.digest(key) for key in sorted(self._states)}
        self._journal = None
        return Record(
            states, self._variables, self._files.finish(), view_of(self._paths), self._doubt, changed
        )


def _is_gc_callback(code: CodeType) -> bool:
    """Profilers and JAX have one. It interrupts the build, and is no part of it."""
    return any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)


def _report(event: str, /, *args: object, **kwargs: object) -> None:
    """Raise an event for a function that has no audit event, with its first argument."""
    tracer.report(event, (args[0] if args else kwargs.get("path", kwargs.get("seed")),))
