"""Chooses the kind of handle for each shared object in one pickle."""

from typing import Any

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.lazy.stores import stores_of
from onecopy._format.lazy.subclass_types import reduce_stand_in
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._format.read.source import Source
from onecopy._format.wire.ndarray import lowest_address
from onecopy._hooks import Probe, callers, module_of
from onecopy._os import malloc_trim
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.segment import Segment
from onecopy._transport import memmap_handles
from onecopy._transport.array_handles import SentMapping, reduce_by_value
from onecopy._transport.segment_handles import Reduced, is_starting_a_process, or_lost, reduce_segment
from onecopy._transport.source_handles import is_small_result, reduce_handle, reduce_source
from onecopy._transport.writable_arrays import reduce_writable_view

# The module and name of each function that sends a pool's results.
_POOL_LOOPS = {("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_sendback_result")}


def _goes_by_value(segment: Segment, size: int) -> bool:
    return is_small_result(segment, size) and _is_pool_result()


def _is_pool_result() -> bool:
    """Whether it is a pool's own loop that is putting this message on a queue."""
    for frame in callers(Probe.POOL_RESULT):
        if module_of(frame) == "multiprocessing.queues":
            sender = frame.f_back
            return sender is not None and (module_of(sender), sender.f_code.co_name) in _POOL_LOOPS
    return False


class Message:
    """Reduces the shared objects of one pickle, and remembers the mappings and files that it has sent."""

    def __init__(self, is_copy: bool = True) -> None:
        """Without `is_copy`, the receiver is to have what it would have built itself."""
        self._is_copy = is_copy
        # By segment, and by the address, offset and size of the whole mapping.
        self._sent_mappings: dict[tuple[Segment, int, int, int], SentMapping] = {}
        self._sent_files: dict[memmaps.MappedFile, memmap_handles.SentFile] = {}
        self._sent_sources: set[Source] = set()
        self._held: list[list[Any]] = []
        self._segment_count = 0
        self.holds_several_tasks = False
        self.holds_collections = False
        if is_starting_a_process():
            malloc_trim.trim_for_workers()

    def reduce(self, obj: Any) -> Reduced | None:
        """The reduction that sends `obj` as a handle, or None if it is to be pickled as usual."""
        cls = type(obj)
        if cls is Segment:
            self._segment_count += 1
            return reduce_segment(obj, self._segment_count - 1)
        if issubclass(cls, Source):
            self._sent_sources.add(obj)
            is_small = obj.segment is not None and _goes_by_value(obj.segment, obj.segment.size)
            by_value = obj.segment is None or (is_small and obj.ledger is None)
            return reduce_source(obj, bytes(obj.buffer) if by_value else obj.segment, is_copy=self._is_copy)
        if issubclass(cls, NodeBase):
            self.holds_collections = True
            handle = handle_of(obj)
            return or_lost, (handle.reopen, *handle.arguments)
        if issubclass(cls, StandIn):
            return reduce_stand_in(obj)
        if issubclass(cls, SharedObject):
            self.holds_collections = True
            return None if self._is_better_by_value(obj) else reduce_handle(obj)
        return self._reduce_array(obj)

    def _is_better_by_value(self, obj: Any) -> bool:
        """Whether an exact collection is to be pickled as a plain one."""
        if not obj._is_exact() or not self._sent_sources.isdisjoint(stores_of(obj)):
            return False
        segment = obj._handle().origin.segment
        is_small = segment is not None and not obj._is_linked() and _goes_by_value(segment, segment.size)
        if is_small or obj._is_lighter_by_value():
            # If one of its records brings the store along after all, the others must be known to it as held.
            self._held.append(list(obj.values() if isinstance(obj, dict) else obj))
            return True
        return False

    def _reduce_array(self, obj: Any) -> Reduced | None:
        dense = as_dense(obj)
        if dense is None or dense.array.size == 0:
            return None
        address = lowest_address(dense.array)
        mapping = mapping_at(address)
        if mapping is None and not memmaps.is_known(address):
            return None
        if mapping is None and type(obj) in (np.ndarray, np.memmap):
            return memmap_handles.reduce_view(obj, {} if self.holds_several_tasks else self._sent_files)
        if mapping is None or dense.rebuild is not None:
            if getattr(obj, "grad_fn", None) is not None:
                return None  # torch refuses to send part of a graph, and says why
            rebuild, arguments = dense.reduction()
            return or_lost, (rebuild, *arguments)
        if mapping.shared:
            return reduce_writable_view(obj, mapping)
        if _goes_by_value(mapping.segment, obj.nbytes):
            return reduce_by_value(obj)
        key = mapping.segment, mapping.whole_address, mapping.whole_offset, mapping.whole_size
        sent = self._sent_mappings.get(key) or SentMapping(mapping)
        if self.holds_several_tasks:  # one task's writes must not reach the next
            sent = sent.for_separate_task(obj)
        self._sent_mappings[key] = sent
        return sent.reduce_view(obj, mapping)
