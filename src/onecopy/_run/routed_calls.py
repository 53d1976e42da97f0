"""A call that `--once` routes: one process of the job makes it, and the others take its result."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from _onecopy_startup.import_hook import warn
from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.attributes import attributes_of, dict_of, with_attributes
from onecopy._format.wire.parts import traits_of
from onecopy._launch import jobs
from onecopy._once import manifest_pickle
from onecopy._once.build import Meeting, unless_failed
from onecopy._once.inputs.fingerprint import Fingerprint, Incomparable, state_of
from onecopy._once.inputs.recorder import Recorder
from onecopy._once.manifest import Manifest
from onecopy._once.request import Call
from onecopy._run import report
from onecopy._run.sharing import share_checked
from onecopy._run.subject import Subject
from onecopy._share import build_scope
from onecopy._share.plan.heuristics import is_dataset
from onecopy._shm.rendezvous import key_of
from onecopy._util import rng_state
from onecopy._util.messages import printable
from onecopy._util.signals import is_from_signal_handler
from onecopy.errors import RankError

_calls: Counter[tuple[int, str]] = Counter()  # by process id, and the key of the name and arguments


class _Meeting(Meeting):
    """That of once_as(), but the result holds each process's own arguments, and its own new instance."""

    def __init__(self, call: Call, own: manifest_pickle.Unnamed, why_alone: Callable[[], str | None]) -> None:
        super().__init__(call, sys._getframe(1))
        self._own, self._why_alone = own, why_alone

    def inputs(self) -> manifest_pickle.Unnamed:
        return self._own

    def unnamed(self) -> manifest_pickle.Unnamed:
        return {}

    def conclude(self, manifest: Manifest, recorder: Recorder | None) -> Manifest:
        return manifest._replace(obstacle=self._why_alone())


class RoutedCall:
    """Where the processes cannot have one result, each makes the call as it would have."""

    def __init__(
        self,
        name: str,
        build: Callable[..., Any],
        instance: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._name, self._build, self._instance, self._args, self._kwargs = (
            name,
            build,
            instance,
            args,
            kwargs,
        )
        self._inputs: manifest_pickle.Unnamed = {}
        self._obstacle: str | None = None
        self._own_result: list[Any] = []  # has it once this process has made the call
        self._own_error: Exception | None = None

    def result(self, share: Callable[[Subject], None]) -> Any:
        attributes, generators = attributes_of(self._instance), rng_state.global_states()
        try:
            value, draws = self._meet(share)
            if not self._own_result:
                return self._adopt(value, draws, generators)
        except Exception as error:
            if is_from_signal_handler(error) or (
                error is self._own_error and not isinstance(error, RankError)
            ):
                raise
            if self._own_result and not isinstance(error, RankError):
                return self._own_result[0]
            warn(printable(f"each process calls {self._name} itself: {_cause(error)}."))
            if self._instance is not None:
                dict_of(self._instance).clear()
                with_attributes(self._instance, attributes)
            for generator, state in generators.items():
                rng_state.set_global_state(generator, state)
        else:
            return self._own_result[0]
        return self._build(*self._args, **self._kwargs)

    def _meet(self, share: Callable[[Subject], None]) -> Any:
        if self._instance is not None and not _is_only_attributes(self._instance):
            raise TypeError("its instances have more than attributes")
        fingerprint, arguments = Fingerprint(), (self._args, self._kwargs)
        key = key_of("run", self._name, fingerprint.digest_of(arguments, "arguments"))
        _calls[os.getpid(), key] += 1
        self._inputs = fingerprint.objects | fingerprint.unnamed
        own = self._inputs if self._instance is None else self._inputs | {("instance",): self._instance}
        call = Call(self._make, (share,), {})
        call.full_name, call.name = self._name, printable(self._name.rpartition(".")[2])
        meeting = _Meeting(call, own, lambda: self._obstacle)
        return unless_failed(meeting.obtain(f"{key}-{_calls[os.getpid(), key]}", jobs.family_names()[0]))

    def _make(self, share: Callable[[Subject], None]) -> Any:
        """The build: the shared value, and the two states of each generator that it drew from."""
        before, state = rng_state.global_states(), state_of((self._args, self._kwargs))
        subject = Subject(f"Call of {self._name}", has_ranks=True)
        try:
            subject.add("result", self._build(*self._args, **self._kwargs))
        except Exception as error:
            self._own_error = error
            raise
        self._own_result.append(None)
        try:
            after = rng_state.global_states()
            if state_of((self._args, self._kwargs)) != state:
                self._obstacle = "it changes its arguments"
            subject.kept = {id(value): value for value in self._inputs.values()}
            if self._instance is not None:
                subject.add("self", self._instance)
            share(subject)
        finally:
            self._own_result[0] = vars(subject.roots)["result"]
        value = self._own_result[0] if self._instance is None else attributes_of(self._instance)
        built = (
            value,
            {name: (before.get(name), after[name]) for name in after if before.get(name) != after[name]},
        )
        build_scope.note_shared(built)
        return built

    def _adopt(self, value: Any, draws: dict[str, tuple[Any, Any]], generators: dict[str, Any]) -> Any:
        """Take another process's result, and leave the generators where the call would have."""
        if any(generators.get(name) != before for name, (before, _) in draws.items()):
            raise ValueError("it draws random numbers, and the processes' seeds differ")
        for name, (_, after) in draws.items():
            rng_state.set_global_state(name, after)
        if self._instance is None:
            return value
        with_attributes(self._instance, value)
        return None


def _is_only_attributes(instance: Any) -> bool:
    traits = traits_of(instance)
    return traits.storage == mutability.RAW and traits.base is object


def _cause(error: Exception) -> str:
    if isinstance(error, RankError):
        return "it asks for its rank, or waits for other ranks"
    if isinstance(error, Incomparable):
        return f"an argument is or holds a {error}, which cannot be compared"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def share_result(subject: Subject) -> None:
    roots = vars(subject.roots).items()
    subject.dataset_name = next((name for name, root in roots if is_dataset(type(root))), None)
    report.say(subject.title, share_checked(subject, explains=True).clauses())
