"""once(): build a result and publish its manifest, or attach to the one that another process published."""

import os
import pickle
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from onecopy._errors import ArgumentError, DuplicateWarning
from onecopy._segment.handles import reach
from onecopy._segment.segment import Segment, open_names
from onecopy._sharing import ranks
from onecopy._sharing.moving_in import move_in
from onecopy._sources import misses, notices, portable, randomness
from onecopy._sources.rank_guard import no_ranks
from onecopy._sources.rendezvous import Outdated, obtain
from onecopy._sources.request import Request
from onecopy._sources.stamps import Stamp, let_settle
from onecopy._text import type_text

_recent: deque[Segment] = deque(maxlen=16)  # manifests of results with no lifetime to follow, such as numbers


class Manifest(NamedTuple):
    result: bytes
    places: list[tuple[str, int, int]]  # of its segments: the name, and the builder's process and descriptor
    made: list[str]  # the segments that the build brought in
    stamps: dict[str, Stamp]
    ignored_files: set[str]
    random_changes: dict[str, randomness.Change]


def build_once(
    build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> Any:
    if not callable(build):
        raise ArgumentError(
            f"once() needs the function or class that builds the data, and got a {type_text(build)}. "
            "Write once(MyDataset, path), and not once(MyDataset(path))."
        )
    request = Request(build, args, kwargs)
    make = partial(_build, request, misses.count_call(request), partial(build, *args, **kwargs), caller)
    return obtain(request.key, f"build {request.name}", make, partial(_attach, request))


def _build(request: Request, call: int, build: Callable[[], Any], caller: FrameType, topic: str) -> Any:
    if ranks.in_loader_worker():
        warnings.warn(
            f"onecopy.once() is building {request.name} inside a DataLoader worker, so the data goes with "
            "the workers, and is built again in each epoch. "
            "Call it in the main process, in the dataset's __init__.",
            DuplicateWarning,
            ranks.stack_level(),
        )
    stamps = request.stamps()
    announcements = [] if ranks.in_loader_worker() else misses.announce_build(request, call, stamps)
    let_settle(stamps.values())
    earlier = open_names()
    with ranks.building_for_all() as shared_by_build:
        with randomness.recording() as random_changes, no_ranks(request.name):
            result = build()
        if not shared_by_build or result is not shared_by_build[0]:  # perhaps with keep=, which must hold
            result = move_in(result, (), caller)
    data, segments = portable.dumps(result, request.unnamed)
    manifest = Manifest(
        data,
        [(segment.name, os.getpid(), segment.fd) for segment in segments],
        [segment.name for segment in segments if segment.name not in earlier],
        *request.inputs(stamps),
        random_changes,
    )
    published = notices.post(topic, pickle.dumps(manifest))
    published.companions += announcements
    _keep(published, manifest, result, segments)
    return result


def _attach(request: Request, published: Segment) -> Any:
    manifest: Manifest = pickle.loads(published.buffer)
    stamps = request.stamps()
    files = (stamps.keys() | manifest.stamps.keys()) - manifest.ignored_files
    if any(stamps.get(path) != manifest.stamps.get(path) for path in files):
        raise Outdated
    segments = []
    for place in manifest.places:
        if (segment := reach(*place)) is None:
            raise Outdated
        segments.append(segment)
    result = portable.loads(manifest.result, request.unnamed, segments)
    randomness.replay(manifest.random_changes)
    _keep(published, manifest, result, segments)
    return result


def _keep(published: Segment, manifest: Manifest, result: object, segments: list[Segment]) -> None:
    """Let later processes find the result here too, for as long as this one has it."""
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
