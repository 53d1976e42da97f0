"""A call that `--once` routes: one process of the job makes it, and the others take its result.

Where they cannot have one result, each makes the call as it would have. None ever makes it twice.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.attributes import attributes_of, with_attributes
from onecopy._format.wire.parts import traits_of
from onecopy._launch import command_line, jobs
from onecopy._once import manifest_pickle
from onecopy._once.build import Meeting, unless_failed
from onecopy._once.guards.collectives import ASKS_FOR_RANK, watching_collectives
from onecopy._once.inputs.fingerprint import Fingerprint, Incomparable, state_of
from onecopy._once.inputs.record import ENVIRONMENT, TORCH_SETTINGS, Snapshot
from onecopy._once.inputs.recorder import Recorder
from onecopy._once.manifest import Manifest, keep_open
from onecopy._once.request import Call
from onecopy._run import report
from onecopy._run.sharing import share_checked
from onecopy._run.subject import Subject
from onecopy._shm import rendezvous
from onecopy._shm.segment import Segment
from onecopy._util.messages import printable

_calls: Counter[tuple[int, str]] = Counter()  # by process id, and the key of the name and arguments


class RoutedCall(Meeting):
    """That of once_as(), but a process takes the result only if its own call would have read the same.

    For a class, `build` is the bound `__init__` of `instance`. `share` never raises.
    """

    def __init__(
        self,
        name: str,
        build: Callable[..., Any],
        instance: Any,
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        share: Callable[[Subject], None],
    ) -> None:
        call = Call(self._make, (), {})
        call.full_name, call.name = name, printable(name.rpartition(".")[2])
        super().__init__(call, sys._getframe(1))
        self._build, self._instance, self._arguments, self._share = build, instance, arguments, share
        self._fingerprint, self._paths, self._states = Fingerprint(), set[str](), dict[str, str]()
        self._subject = Subject(f"Call of {name}", has_ranks=True)
        self._obstacle: str | None = None
        self._error: Exception | None = None  # that the call has raised

    def result(self) -> Any:
        roots = vars(self._subject.roots)
        try:
            with report.errors_as_warnings():
                self._meet()
            if "result" not in roots and self._error is None:
                self._make()
            if self._error is not None:
                raise self._error
            return roots["result"]
        finally:  # this object is in cycles, and must not keep the data
            roots.clear()
            vars(self).clear()

    def _meet(self) -> None:
        if self._instance is not None and not _is_only_attributes(self._instance):
            return self._say_alone("its instances have more than attributes")
        try:
            digest = self._fingerprint.digest_of(self._arguments, "arguments")
        except Incomparable as error:
            return self._say_alone(f"an argument is or holds a {error}, which cannot be compared")
        self._paths, key = set(self._fingerprint.texts), rendezvous.key_of("run", self.call.full_name, digest)
        _calls[os.getpid(), key] += 1
        outcome = self.obtain(f"{key}-{_calls[os.getpid(), key]}", jobs.family_names()[0])
        if self._error is None:
            value = unless_failed(outcome)
            if "result" not in vars(self._subject.roots):
                if self._instance is not None:
                    with_attributes(self._instance, value)
                self._subject.roots.result = value if self._instance is None else None

    def _make(self) -> None:
        try:
            self._subject.roots.result = self._build(*self._arguments[0], **self._arguments[1])
        except Exception as error:
            self._error = error

    def _say_alone(self, reason: str | None) -> None:
        if reason is not None:
            report.warn_once(f"each process calls {self.call.full_name} itself, because {reason}.")

    def announce(self) -> list[Segment]:
        self._say_alone(self.reason)
        return []

    def recorder(self) -> Recorder:
        self._states = self._surroundings()
        return Recorder(self._fingerprint, self._paths)

    def _surroundings(self) -> dict[str, str]:
        """What the call may change for the rest of its process, and the recorder does not look at."""
        snapshot = Snapshot()
        return {
            "its arguments": state_of(self._arguments),
            "the environment": snapshot.digest(ENVIRONMENT),
            TORCH_SETTINGS: snapshot.digest(TORCH_SETTINGS),
            "the working directory": command_line.working_directory(),
        }

    def guard(self, topic: str) -> AbstractContextManager[None]:
        """A call that has to do with other ranks goes on, and lets those that wait for it make their own."""
        give_way = rendezvous.release_of(topic)

        def on_use(fault: str) -> None:
            if self._obstacle is None:
                self._obstacle = (
                    "it asks for its rank" if fault == ASKS_FOR_RANK else "it waits for other ranks"
                )
                refusal = Manifest(jobs.family_names(), os.getpid(), obstacle=self._obstacle)
                keep_open(refusal.post(topic), None, [])
                give_way()

        return watching_collectives(on_use)

    def conclude(self, manifest: Manifest, recorder: Recorder | None) -> Manifest:
        assert recorder is not None
        record = recorder.finish()
        if self._error is not None:
            self._obstacle = "it raises"
        elif changed := self._surroundings().items() - self._states.items():
            self._obstacle = f"it changes {min(changed)[0]}"
        return manifest._replace(record=record, obstacle=self._obstacle or recorder.obstacle)

    def shared(self, result: Any, manifest: Manifest) -> tuple[Any, Manifest]:
        if self._error is not None:
            return None, manifest
        self._subject.kept = {id(value): value for value in self._fingerprint.objects.values()}
        if self._instance is not None:
            self._subject.add("self", self._instance)
        self._share(self._subject)
        return self._subject.roots.result if self._instance is None else attributes_of(
            self._instance
        ), manifest

    def check(self, manifest: Manifest, published: Segment) -> None:
        super().check(manifest, published)
        if manifest.error is not None:  # of onecopy's own
            raise self.alone("it could not be shared")
        record = manifest.record if manifest.obstacle is None else None
        if record is not None and (differences := record.differences(self._fingerprint, self._paths)):
            self.reason = f"they differ in {differences[0].name}"
            raise rendezvous.Outdated(*differences)

    def inputs(self) -> manifest_pickle.Unnamed:
        own = {} if self._instance is None else {("instance",): self._instance}
        return self._fingerprint.objects | own

    def unnamed(self) -> manifest_pickle.Unnamed:
        return self._fingerprint.unnamed


def _is_only_attributes(instance: Any) -> bool:
    traits = traits_of(instance)
    return traits.storage in (mutability.BY_PICKLE, mutability.RAW) and traits.base is object


def share_result(subject: Subject) -> None:
    subject.find_dataset()
    report.say(subject.title, share_checked(subject, explains=True).clauses())
