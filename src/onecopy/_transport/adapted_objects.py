"""Sends another library's object, such as a DataFrame, as its parts if any of those is shared."""

from typing import Any

from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.wire.ndarray import lowest_address
from onecopy._share.adapters.registry import adapter_for, take_apart
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.segment import any_open
from onecopy._transport.segment_handles import Reduced, or_lost


def reduce_parts(obj: Any) -> Reduced | None:
    """A reduction of `obj` to its parts. None if it has no adapter or no shared part, to pickle as usual."""
    adapter = adapter_for(type(obj))
    if adapter.take_apart is None or not any_open():
        return None
    if adapter.may_be_shared is not None and not adapter.may_be_shared(obj):
        return None
    taken = take_apart(obj)
    if taken is None or not any(map(_is_shared, taken.parts)):
        return None
    return or_lost, (taken.rebuild, *taken.parts)


def reduce_whole(obj: Any) -> Reduced | None:
    """The reduction by which a store has `obj`, if that is not its own."""
    reduce = adapter_for(type(obj)).reduce_whole
    return None if reduce is None else reduce(obj)


def _is_shared(part: Any) -> bool:
    """Whether a part is, or holds, something that travels as a handle."""
    if issubclass(type(part), (SharedObject, NodeBase)):
        return True
    if (dense := as_dense(part)) is not None:
        return mapping_at(lowest_address(dense.array)) is not None
    if type(part) is tuple:
        return any(map(_is_shared, part))
    return reduce_parts(part) is not None
