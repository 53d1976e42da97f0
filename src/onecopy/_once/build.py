"""The work of once(): build a result and publish its manifest, or attach to one that is published."""

import os
import pickle
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from onecopy._launch import ranks
from onecopy._once import manifest_pickle
from onecopy._once.guards import key_mismatch, rng_replay
from onecopy._once.guards.collectives import forbidding_collectives
from onecopy._once.key.inputs import InputStamps
from onecopy._once.key.request import Request
from onecopy._os.file_stamps import let_settle
from onecopy._share import rank_warning
from onecopy._share.share import share_object
from onecopy._shm import notices
from onecopy._shm.rendezvous import Outdated, obtain
from onecopy._shm.segment import Segment, open_names, reach
from onecopy._util import messages, rng_state
from onecopy._util.messages import type_text
from onecopy.errors import ArgumentError, DuplicateWarning

# The latest manifests of results whose lifetime cannot be followed, such as numbers.
_recent: deque[Segment] = deque(maxlen=16)
# How many results each process has had for each key, by (pid, key). Only random and untracked ones count.
_repeats: Counter[tuple[int, str]] = Counter()


class Manifest(NamedTuple):
    """What a builder publishes: the pickled result, and what others check before they may use it."""

    result: bytes  # from `manifest_pickle.dumps`
    segment_places: list[tuple[str, int, int]]  # each segment's name, and the builder's pid and descriptor
    new_segments: list[str]  # the names of those that the builder did not have open before the build
    stamps: InputStamps
    ignored_files: set[str]  # named files whose changes do not count, such as logs
    random_changes: dict[str, rng_replay.Change]  # what the build did to the global generators
    generator_states: list[object]  # of the generators that the request leads to, after the build
    repeat: int  # the builder's count in `_repeats` before this result
    is_untracked: bool  # the result has no segments and takes no weak references, so its end cannot be seen


def build_once(
    build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> Any:
    if not callable(build):
        raise ArgumentError(
            f"once() needs the function or class that builds the data, and got a {type_text(build)}. "
            "Write once(MyDataset, path), and not once(MyDataset(path))."
        )
    request = Request(build, args, kwargs)
    make = partial(_build, request, key_mismatch.count_call(request), partial(build, *args, **kwargs), caller)
    return obtain(request.key, f"build {request.name}", make, partial(_attach, request))


def _build(request: Request, call: int, build: Callable[[], Any], caller: FrameType, topic: str) -> Any:
    """Run the build, share its result, and publish the manifest under `topic`."""
    _warn_of_copies(request)
    stamps = request.stamps()
    announcements = [] if ranks.in_loader_worker() else key_mismatch.announce_build(request, call, stamps)
    let_settle(stamps.files.values())
    open_before, digests = open_names(), request.argument_digests()
    with rank_warning.building_for_all() as scope:
        with (
            rng_replay.recording(request.fingerprint.mentions) as random_changes,
            forbidding_collectives(request.name),
        ):
            result = build()
        # A result that the build has shared itself is not shared again, which would override its keep=.
        if result is not scope.last_shared:
            result = share_object(result, (), None, caller, "once")
    if changed := [name for name, digest in request.argument_digests().items() if digest != digests[name]]:
        warnings.warn(
            f"{request.name} changed its {changed[0]}. "
            "Other processes do not run it, so theirs stays as it was. "
            "Return what it changes as part of the result.",
            stacklevel=messages.stack_level(),
        )
    data, segments = manifest_pickle.dumps(result, request.fingerprint.unnamed)
    stamps_after, ignored_files = request.stamps_after_build(stamps.files)
    manifest = Manifest(
        result=data,
        segment_places=[(segment.name, os.getpid(), segment.fd) for segment in segments],
        new_segments=[segment.name for segment in segments if segment.name not in open_before],
        stamps=stamps_after,
        ignored_files=ignored_files,
        random_changes=random_changes,
        generator_states=list(map(rng_state.state_of, request.fingerprint.generators)),
        repeat=_repeats[os.getpid(), request.key],
        is_untracked=not type(result).__weakrefoffset__ and not segments,
    )
    published = notices.post(topic, pickle.dumps(manifest))
    published.companions += announcements
    _keep_published(request, published, manifest, result, segments)
    return result


def _warn_of_copies(request: Request) -> None:
    if ranks.in_loader_worker():
        message = (
            f"onecopy.once() is building {request.name} inside a DataLoader worker, so the data goes with "
            "the workers, and is built again in each epoch. Call it in the main process, in the dataset's "
            "__init__."
        )
    elif request.fingerprint.incomparable:
        message = (
            f"Each process builds its own {request.name}, because that reads a "
            f"{request.fingerprint.incomparable} from outside, which onecopy.once() cannot compare. "
            "Make it inside the function, from a path."
        )
    else:
        return
    warnings.warn(message, DuplicateWarning, messages.stack_level())


def _attach(request: Request, published: Segment) -> Any:
    """Open the result that a published manifest describes. Raises `Outdated` if it does not fit the call."""
    manifest: Manifest = pickle.loads(published.buffer)
    # `train, val = once(draw), once(draw)` must give two results, and the same two in every rank.
    is_new_call = manifest.repeat != _repeats[os.getpid(), request.key]
    if is_new_call and (manifest.is_untracked or rng_replay.depends_on_other_states(manifest.random_changes)):
        raise Outdated
    stamps, built_from = request.stamps(), manifest.stamps
    files = (stamps.files.keys() | built_from.files.keys()) - manifest.ignored_files
    if any(stamps.files.get(path) != built_from.files.get(path) for path in files):
        raise Outdated
    if built_from.other_folder(stamps) is not None:
        raise Outdated
    if not built_from.view.may_be_trusted_by(stamps.view):
        if not stamps.view.jobs:
            warnings.warn(
                f"This process builds its own {request.name}, because its holder has other mounts. "
                "If they are ranks of one job, let the launcher's variables into their containers.",
                DuplicateWarning,
                messages.stack_level(),
            )
        raise Outdated
    segments = []
    for name, pid, fd in manifest.segment_places:
        if (segment := reach(name, pid, fd)) is None:
            raise Outdated
        segments.append(segment)
    result = manifest_pickle.loads(manifest.result, request.fingerprint.unnamed, segments)
    rng_replay.replay(manifest.random_changes)
    for generator, state in zip(request.fingerprint.generators, manifest.generator_states, strict=True):
        rng_state.restore(generator, state)
    _keep_published(request, published, manifest, result, segments)
    return result


def _keep_published(
    request: Request, published: Segment, manifest: Manifest, result: object, segments: list[Segment]
) -> None:
    """Keep the manifest open for as long as this process has the result, so that later ones find it here."""
    if manifest.is_untracked or manifest.random_changes:
        _repeats[os.getpid(), request.key] += 1
    own = [segment for segment in segments if segment.name in manifest.new_segments]
    for segment in own:
        if published not in segment.companions:
            segment.companions.append(published)
    if not own:
        try:
            # The finalizer does nothing but hold `published` until the result is freed.
            weakref.finalize(result, id, published).atexit = False
        except TypeError:
            if published not in _recent:
                _recent.append(published)
