"""once(): build a result and publish its manifest, or attach to the one that another process published."""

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
from onecopy._once.guards.collectives import no_ranks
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

_recent: deque[Segment] = deque(maxlen=16)  # manifests of results with no lifetime to follow, such as numbers


_repeats: Counter[tuple[int, str]] = Counter()  # by process and key


class Manifest(NamedTuple):
    result: bytes
    places: list[tuple[str, int, int]]  # of its segments: the name, and the builder's process and descriptor
    made: list[str]  # the segments that the build brought in
    stamps: InputStamps
    ignored_files: set[str]
    random_changes: dict[str, rng_replay.Change]
    generator_states: list[object]
    repeat: int  # how often its builder had had a result for this request
    is_fleeting: bool  # nothing shows when its last holder drops it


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
    _warn_of_copies(request)
    stamps = request.stamps()
    announcements = [] if ranks.in_loader_worker() else key_mismatch.announce_build(request, call, stamps)
    let_settle(stamps.files.values())
    earlier, arguments = open_names(), request.argument_digests()
    with rank_warning.building_for_all() as shared_by_build:
        with rng_replay.recording(request.prints.mentions) as random_changes, no_ranks(request.name):
            result = build()
        if not shared_by_build or result is not shared_by_build[0]:  # perhaps with keep=, which must hold
            result = share_object(result, (), caller)
    if changed := [name for name, digest in request.argument_digests().items() if digest != arguments[name]]:
        warnings.warn(
            f"{request.name} changed its {changed[0]}. "
            "Other processes do not run it, so theirs stays as it was. "
            "Return what it changes as part of the result.",
            stacklevel=messages.stack_level(),
        )
    data, segments = manifest_pickle.dumps(result, request.prints.unnamed)
    manifest = Manifest(
        data,
        [(segment.name, os.getpid(), segment.fd) for segment in segments],
        [segment.name for segment in segments if segment.name not in earlier],
        *request.inputs(stamps.files),
        random_changes,
        list(map(rng_state.state_of, request.prints.generators)),
        _repeats[os.getpid(), request.key],
        not type(result).__weakrefoffset__ and not segments,
    )
    published = notices.post(topic, pickle.dumps(manifest))
    published.companions += announcements
    _keep(request, published, manifest, result, segments)
    return result


def _warn_of_copies(request: Request) -> None:
    if ranks.in_loader_worker():
        message = (
            f"onecopy.once() is building {request.name} inside a DataLoader worker, so the data goes with "
            "the workers, and is built again in each epoch. Call it in the main process, in the dataset's "
            "__init__."
        )
    elif request.prints.incomparable:
        message = (
            f"Each process builds its own {request.name}, because that reads a {request.prints.incomparable} "
            "from outside, which onecopy.once() cannot compare. Make it inside the function, from a path."
        )
    else:
        return
    warnings.warn(message, DuplicateWarning, messages.stack_level())


def _attach(request: Request, published: Segment) -> Any:
    manifest: Manifest = pickle.loads(published.buffer)
    # `train, val = once(draw), once(draw)` must give two results, and the same two in every rank.
    is_new_call = manifest.repeat != _repeats[os.getpid(), request.key]
    if is_new_call and (manifest.is_fleeting or rng_replay.depends_on_other_states(manifest.random_changes)):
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
    for place in manifest.places:
        if (segment := reach(*place)) is None:
            raise Outdated
        segments.append(segment)
    result = manifest_pickle.loads(manifest.result, request.prints.unnamed, segments)
    rng_replay.replay(manifest.random_changes)
    for generator, state in zip(request.prints.generators, manifest.generator_states, strict=True):
        rng_state.restore(generator, state)
    _keep(request, published, manifest, result, segments)
    return result


def _keep(
    request: Request, published: Segment, manifest: Manifest, result: object, segments: list[Segment]
) -> None:
    """Let later processes find the result here too, for as long as this one has it."""
    if manifest.is_fleeting or manifest.random_changes:
        _repeats[os.getpid(), request.key] += 1
    own = [segment for segment in segments if segment.name in manifest.made]
    for segment in own:
        if published not in segment.companions:
            segment.companions.append(published)
    if not own:
        try:
            weakref.finalize(result, id, published).atexit = False
        except TypeError:
            if published not in _recent:
                _recent.append(published)
