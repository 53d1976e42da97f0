"""The work of once() and once_as(): build a result and publish it, or attach to one that is published."""

import os
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from types import FrameType
from typing import Any, NamedTuple

from onecopy._hooks import fork_lock
from onecopy._launch import jobs, ranks
from onecopy._once import manifest_pickle
from onecopy._once.guards import miss_warning
from onecopy._once.guards.collectives import forbidding_collectives
from onecopy._once.inputs import tracer
from onecopy._once.inputs.folder_stamps import view_of
from onecopy._once.inputs.recorder import Recorder
from onecopy._once.manifest import Manifest, keep_open, read
from onecopy._once.request import Call, Request
from onecopy._share.build_scope import building_for_all
from onecopy._share.share import share_object
from onecopy._shm.rendezvous import Outdated, key_of, obtain, waits_for_itself
from onecopy._shm.segment import Segment, already_open, find, open_names
from onecopy._util import remote_errors, rng_state
from onecopy._util.messages import stack_level, type_text
from onecopy.errors import ArgumentError, DuplicateWarning, NoRoomError

_DEEPEST = 20  # calls of once() inside one another's builds

# Both are by process id, so that a forked child starts afresh.
_calls: Counter[tuple[int, str]] = Counter()  # by the request's key
_had: set[tuple[int, str]] = set()  # the names of the manifests whose results this process has had


class _Failure(NamedTuple):
    """An error of the build, which is raised once its waiters have seen it."""

    error: Exception
    published: Segment | None = None


def build_once(
    build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> Any:
    call = _checked_call(build, args, kwargs)
    if tracer.is_traced():  # inside another build, whose record must cover this one's inputs
        if _depth_at(caller) > _DEEPEST:
            raise waits_for_itself(f"build {call.name}")
        with building_for_all() as scope:
            result = call.run()
        return result if result is scope.last_shared else share_object(result, (), None, caller, "once")
    return unless_failed(_CheckedMeeting(call, caller).result())


def build_named(
    name: str, build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> Any:
    if not isinstance(name, str):
        raise ArgumentError(
            f"once_as() needs a string as the name, and got a {type_text(name)}. "
            'Write once_as("train", MyDataset, path).'
        )
    tracer.report("onecopy.once_as", ())
    meeting = Meeting(_checked_call(build, args, kwargs), caller)
    return unless_failed(meeting.obtain(key_of("once_as", name), jobs.family_names()[0]))


def _checked_call(build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if not callable(build):
        raise ArgumentError(
            f"once() needs the function or class that builds the data, and got a {type_text(build)}. "
            "Write once(MyDataset, path), and not once(MyDataset(path))."
        )
    return Call(build, args, kwargs)


def _depth_at(frame: FrameType | None) -> int:
    depth = 0
    while frame is not None:
        depth, frame = depth + (frame.f_code is build_once.__code__), frame.f_back
    return depth


def unless_failed(outcome: Any) -> Any:
    if type(outcome) is not _Failure:
        return outcome
    error, outcome = outcome.error, None  # the traceback must not keep the manifest open
    try:
        raise error
    finally:
        del error


class Meeting:
    """One call of once_as(), which takes any result of its own job."""

    def __init__(self, call: Call, caller: FrameType) -> None:
        self.call, self.caller = call, caller
        self.what = f"build {call.name}"
        self.number = miss_warning.count_call(call.full_name)
        self.parts: dict[str, str] = {}
        self.reason: str | None = None  # why this process cannot attach

    def obtain(self, key: str, group: str = "") -> Any:
        return obtain(key, self.what, self.build, self.attach, group)

    def announce(self) -> list[Segment]:
        return miss_warning.announce_build(self.call.full_name, self.number, self.parts, self.reason)

    def guard(self, topic: str) -> AbstractContextManager[None]:
        return forbidding_collectives(self.call.name)

    def recorder(self) -> Recorder | None:
        return None

    def shared(self, result: Any, manifest: Manifest) -> tuple[Any, Manifest]:
        return share_object(result, (), None, self.caller, "once"), manifest._replace(is_shared_again=True)

    def conclude(self, manifest: Manifest, recorder: Recorder | None) -> Manifest:
        """Add what others must check to the manifest."""
        return manifest

    def check(self, manifest: Manifest, published: Segment) -> None:
        """Raise `Outdated` unless this process may use the manifest."""
        if not manifest.is_of_this_job(published):
            raise Outdated

    def inputs(self) -> manifest_pickle.Unnamed:
        """The objects of which each process has an equal one, which its result is to hold."""
        return {}

    def unnamed(self) -> manifest_pickle.Unnamed:
        return Request(self.call).fingerprint.unnamed

    def build(self, topic: str) -> Any:
        """Run the build, share its result, and publish the manifest under `topic`."""
        if ranks.in_loader_worker():
            warnings.warn(
                f"onecopy.once() is building {self.call.name} inside a DataLoader worker, so the data goes "
                "with the workers, and is built again in each epoch. Call it in the main process, in the "
                "dataset's __init__.",
                DuplicateWarning,
                stack_level(),
            )
        announcements = self.announce()
        manifest, older, recorder = Manifest(jobs.family_names(), os.getpid()), open_names(), self.recorder()
        try:
            with building_for_all() as scope:
                try:
                    with self.guard(topic), recorder.listening() if recorder else nullcontext():
                        result = self.call.run()
                finally:
                    manifest = self.conclude(manifest, recorder)
                # A result that the build has shared itself is not shared again, which would override keep=.
                if result is not scope.last_shared:
                    result, manifest = self.shared(result, manifest)
        except Exception as error:
            announcements.clear()
            with suppress(OSError, NoRoomError):
                return _Failure(
                    error, manifest._replace(error=remote_errors.describe(error, self.what)).post(topic)
                )
            return _Failure(error)
        manifest, segments = self._with_result(manifest, result, older)
        published = manifest.post(topic)
        published.companions += announcements
        _had.add((os.getpid(), published.name))
        keep_open(published, result, [segment for segment in segments if segment.name not in older])
        return result

    def _with_result(
        self, manifest: Manifest, result: object, older: set[str]
    ) -> tuple[Manifest, list[Segment]]:
        """The manifest with the pickled result, or else with an obstacle, and the result's segments."""
        if manifest.obstacle is None:
            try:
                try:
                    data, segments, holds_inputs = manifest_pickle.dumps(result, self.inputs())
                except manifest_pickle.Unreachable:
                    manifest = manifest._replace(has_unnamed=True)
                    data, segments, holds_inputs = manifest_pickle.dumps(
                        result, self.inputs() | self.unnamed()
                    )
                manifest = manifest._replace(is_shared_again=manifest.is_shared_again and holds_inputs)
                return manifest.with_result(data, segments, older), segments
            except manifest_pickle.Unreachable as part:
                manifest = manifest._replace(
                    obstacle=f"its result holds a {part}, which cannot reach another process"
                )
        return manifest._replace(record=None), list(filter(None, map(already_open, open_names() - older)))

    def attach(self, published: Segment) -> Any:
        """Open the result that a manifest describes. Raises `Outdated` if it does not fit the call."""
        manifest = read(published)
        self.check(manifest, published)
        if manifest.obstacle is not None:
            raise self.alone(manifest.obstacle)
        if manifest.error is not None:
            return _Failure(remote_errors.revive(manifest.error))
        try:
            result = manifest.open(
                published, self.inputs() | (self.unnamed() if manifest.has_unnamed else {})
            )
        except LookupError:
            raise Outdated from None
        except Exception as error:
            raise self.alone(f"its result cannot be opened in another process ({error})") from None
        for generator, state in manifest.record.generators.items() if manifest.record else ():
            rng_state.set_global_state(generator, state)
        _had.add((os.getpid(), published.name))
        return share_object(result, (), None, self.caller, "once") if manifest.is_shared_again else result

    def alone(self, reason: str) -> Outdated:
        """The refusal of a process that waits for no other."""
        self.reason = reason
        return Outdated(os.urandom(16))


class _CheckedMeeting(Meeting):
    """One call of once(), which takes a result only if it would have read the same."""

    def __init__(self, call: Call, caller: FrameType) -> None:
        super().__init__(call, caller)
        self.request = Request(call)
        self.parts, self.reason = self.request.parts, self.request.obstacle

    def result(self) -> Any:
        key = self.request.key
        with fork_lock:
            _calls[os.getpid(), key] += 1
            number = _calls[os.getpid(), key]
        if self.request.obstacle is not None:
            return self.obtain(key_of(os.urandom(16)))
        if jobs.parent_pid() is not None:  # a worker does not repeat its parent's earlier calls
            held = (each for each in find(f"result-{key}-") if read(each).is_of_parent(each))
            for published in sorted(held, key=lambda each: abs(int(each.name.split("-")[-2]) - number)):
                with suppress(Outdated):
                    return self.attach(published)
        return self.obtain(f"{key}-{number}")

    def recorder(self) -> Recorder | None:
        if self.request.obstacle is not None:
            return None
        self.request.note_states()
        return Recorder(self.request.fingerprint, self.request.paths)

    def conclude(self, manifest: Manifest, recorder: Recorder | None) -> Manifest:
        if recorder is None:
            return manifest._replace(obstacle=self.request.obstacle)
        record = recorder.finish()
        changed = self.request.changed_part()
        return manifest._replace(
            record=record, obstacle=f"it changes {changed}" if changed else recorder.obstacle
        )

    def inputs(self) -> manifest_pickle.Unnamed:
        return self.request.fingerprint.objects

    def unnamed(self) -> manifest_pickle.Unnamed:
        return self.request.fingerprint.unnamed

    def check(self, manifest: Manifest, published: Segment) -> None:
        if (os.getpid(), published.name) in _had:
            # A worker may call once() for each task or sample, and must not build each time.
            is_inherited = manifest.builder != os.getpid() and manifest.is_of_parent(published)
            if not (is_inherited and manifest.is_certain()):
                raise Outdated
        if (record := manifest.record) is None or manifest.obstacle is not None:
            return
        if not manifest.is_of_this_job(published):
            if not record.view.has_mounts_of(view := view_of(())):
                if not jobs.job_names() and record.view.other_folder(view_of(self.request.paths)) is None:
                    warnings.warn(
                        f"This process builds its own {self.call.name}, because its holder has other mounts. "
                        "If they are ranks of one job, let the launcher's variables into their containers.",
                        DuplicateWarning,
                        stack_level(),
                    )
                raise Outdated(min(jobs.job_names(), default=view.mounts))
            if not manifest.is_certain():
                raise Outdated(jobs.family_names()[0])
        if differences := record.differences(self.request.fingerprint, self.request.paths):
            self.reason = f"they differ in {differences[0].name}"
            raise Outdated(*differences)
