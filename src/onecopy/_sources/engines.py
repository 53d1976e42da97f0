"""Sends collections through Ray as buffers, and to joblib's workers as handles.

Both use picklers of their own, which have no hook that lasts. So a collection that is asked for its
reduction looks at who is asking. Any other caller, `joblib.dump` included, gets values.
"""

import multiprocessing
import os
import pickle
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from onecopy._codec.collection import Collection, other_picklers
from onecopy._codec.shared_list import SharedList, open_list
from onecopy._codec.source import Source
from onecopy._codec.store import Store
from onecopy._segment.handles import Reduced, attach, or_lost
from onecopy._segment.segment import Segment, draft
from onecopy._sharing.transport import SMALL_RESULT, give_live, open_source

_RAY = "ray._private.serialization"
_JOBLIB = ("joblib.externals.loky.backend.reduction", "loky.backend.reduction", "joblib.pool")


class _Call:
    def __init__(self, *reduction: Any) -> None:
        self._reduction = reduction

    def __reduce__(self) -> Reduced:
        return self._reduction


def _by_name(segment: Segment) -> _Call:
    return _Call(attach, (segment.name, tuple(segment.pin.issue())))


def _caller() -> str:
    """The module that called the pickler."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and "cloudpickle" in str(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return "" if frame is None else str(frame.f_globals.get("__name__"))


def _reduce(obj: Any, protocol: int) -> Reduced | None:
    caller = _caller()
    is_ray = caller == _RAY and protocol >= 5
    if not is_ray and caller not in _JOBLIB:
        return None
    if isinstance(obj, Collection):
        reopen, arguments = (_compact(obj) if is_ray and type(obj) is SharedList else obj)._handle()
        if is_ray and any(type(part) is Segment for part in arguments):
            return None  # a ring or a cache, which belongs to one machine
        return or_lost, (reopen, *(_by_name(part) if type(part) is Segment else part for part in arguments))
    segment = obj.segment
    is_small_result = (
        segment is not None
        and segment.size <= SMALL_RESULT
        and segment.maker == os.getpid()
        and multiprocessing.parent_process() is not None
    )
    data: object
    if is_ray:
        data = pickle.PickleBuffer(obj.buffer)
    elif segment is None or is_small_result:
        data = bytes(obj.buffer)
    else:
        data = _by_name(segment)
    made = _open, type(obj), data, obj.guarded, _script_constants(obj)
    return or_lost, made, obj.live or None, None, None, give_live


def _open(cls: type[Source], data: object, guarded: bool, constants: dict[int, object]) -> Source:
    source = open_source(cls, data, guarded)
    if isinstance(source, Store):
        source.know(constants)
    return source


def _script_constants(source: Source) -> dict[int, object]:
    """These workers do not import the user's script, so its classes travel by the engine's own means."""
    found = {}
    if isinstance(source, Store) and not source.guarded:
        for number, pickled in source.pickles().items():
            if b"__main__" in pickled:
                with suppress(Exception):  # then it is missing here too, and a read says so
                    found[number] = source.constant(number)
    return found


def _compact(collection: SharedList[Any]) -> Collection:
    """A small slice in a store of its own, because Ray copies whole buffers."""
    source, position, *_ = collection._handle()[1]
    if not isinstance(source, Store):
        return collection
    from onecopy._sources import by_value

    if 2 * len(collection) >= len(open_list(source, position)):
        return collection
    with suppress(by_value.NeedsUnsharing), draft() as started:
        constants = by_value.write(collection, started.fd, started.allow_growth, "send", "data")
        segment = started.seal()
        compact: Collection = Store(segment.buffer, segment, [], constants).root()
        return compact
    return collection


def install() -> None:
    other_picklers.append(_reduce)
