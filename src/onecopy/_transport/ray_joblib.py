"""Sends collections through Ray as buffers, and to joblib's workers as handles.

Both use picklers of their own, which may be imported or set up only after share(). So a collection that is
asked for its reduction looks at who is asking. Any other caller, `joblib.dump` included, gets values.
"""

import multiprocessing
import pickle
from contextlib import suppress
from typing import Any

from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store
from onecopy._format.pytypes.shared_object import SharedObject, other_picklers
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._format.read.source import Source
from onecopy._hooks import Probe, callers, module_of
from onecopy._shm.segment import Segment, draft
from onecopy._transport.segment_handles import Reduced, attach, or_lost
from onecopy._transport.source_handles import is_small_result, reduce_handle, reduce_source

_RAY = "ray._private.serialization"
_JOBLIB = ("joblib.externals.loky.backend.reduction", "loky.backend.reduction", "joblib.pool")


class _Call:
    """Unpickles as the result of a call, which is given as a function and its arguments."""

    def __init__(self, *reduction: Any) -> None:
        self._reduction = reduction

    def __reduce__(self) -> Reduced:
        return self._reduction


def _segment_handle(segment: Segment) -> _Call:
    return _Call(attach, (segment.name, tuple(segment.keep_alive.issue())))


def _caller() -> str:
    """The module that called the pickler."""
    modules = map(module_of, callers(Probe.RAY_AND_JOBLIB, skipped=1))
    return next((module for module in modules if "cloudpickle" not in module), "")


def _reduce(obj: Any, protocol: int) -> Reduced | None:
    """The reduction of a shared object or a Source for Ray or joblib. None if it is to go by value."""
    caller = _caller()
    is_ray = caller == _RAY and protocol >= 5
    if not is_ray and caller not in _JOBLIB:
        return None
    if isinstance(obj, SharedObject):
        if obj._is_exact():
            return None if _must_go_by_value(obj) else reduce_handle(obj)
        if is_ray and type(obj) is SharedList:
            obj = _compact(obj)
        reopen, origin, place = obj._handle()
        if type(origin) is not Segment:
            return or_lost, (reopen, origin, *place)
        # A ring or a cache belongs to one machine, so Ray gets its value.
        return None if is_ray else (or_lost, (reopen, _segment_handle(origin), *place))
    segment, is_in_worker = obj.segment, multiprocessing.parent_process() is not None
    data: object
    if is_ray:
        data = pickle.PickleBuffer(obj.buffer)
    elif segment is None or (is_in_worker and is_small_result(segment, segment.size)):
        data = bytes(obj.buffer)
    else:
        data = _segment_handle(segment)
    return reduce_source(obj, data, _script_constants(obj), with_memory=False)


def _must_go_by_value(collection: SharedObject) -> bool:
    """Whether an exact collection has edits, or is a small part of its store.

    These picklers would copy the whole memory of an array that was written to, and make it read-only.
    """
    store = collection._handle().origin
    has_other_memory = any(type(obj) is PrivateMemory for obj in store.referenced)
    is_edited = collection._edits() is not None or has_other_memory or not store.is_unedited()
    return is_edited or collection._is_lighter_by_value()


def _script_constants(source: Source) -> dict[int, object]:
    """A store's constants that refer to `__main__`, by number.

    Ray's and joblib's workers do not import the user's script, so their own picklers must send its classes.
    """
    found = {}
    if isinstance(source, Store) and not source.untrusted:
        for number, pickled in source.pickles().items():
            if b"__main__" in pickled:
                with suppress(Exception):  # then it is missing here too, and a read says so
                    found[number] = source.constant(number)
    return found


def _compact(collection: SharedList[Any]) -> SharedObject:
    """Copy a small slice to a store of its own, because Ray copies whole buffers. Others are left alone."""
    stored_length = collection._stored_length()
    if stored_length is None or 2 * len(collection) >= stored_length:
        return collection
    from onecopy._share import by_value

    with suppress(by_value.NeedsUnsharing), draft() as started:
        constants = by_value.write(collection, started.fd, started.allow_growth, "send", "data")
        segment = started.seal()
        compact: SharedObject = Store(segment.buffer, segment, [], constants).root()
        return compact
    return collection


def install() -> None:
    other_picklers.append(_reduce)
