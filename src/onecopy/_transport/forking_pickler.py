"""Makes `multiprocessing` send shared data as handles. Plain `pickle` is untouched, and writes values.

One `reducer_override` on ForkingPickler recognises arrays and tensors by their address. Registering
reducers by type would miss subclasses, and torch would overwrite the one for tensors.
"""

import gc
import pickle
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.pytypes.attributes import cached_by_class
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.read.source import Source
from onecopy._format.wire.ndarray import lowest_address
from onecopy._hooks import Patch, Probe, callers, module_of, patch
from onecopy._os import malloc_trim
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.memory_map import mapping_at, segment_mapping_count
from onecopy._shm.segment import Segment
from onecopy._transport import memmap_handles
from onecopy._transport.adapted_objects import reduce_parts
from onecopy._transport.array_handles import SentMapping, reduce_by_value
from onecopy._transport.segment_handles import Reduced, is_starting_a_process, or_lost, reduce_segment
from onecopy._transport.source_handles import is_small_result, reduce_source
from onecopy._transport.writable_arrays import reduce_writable_view

# The module and name of each function that sends a pool's results.
_POOL_LOOPS = {("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_sendback_result")}

# The same for each function that runs a chunk of tasks (Probe.POOL_CHUNKS).
_CHUNK_RUNNERS = {
    ("multiprocessing.pool", "mapstar"),
    ("multiprocessing.pool", "starmapstar"),
    ("concurrent.futures.process", "_process_chunk"),
}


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

    def __init__(self) -> None:
        # By segment, and by the address, offset and size of the whole mapping.
        self._sent_mappings: dict[tuple[Segment, int, int, int], SentMapping] = {}
        self._sent_files: dict[memmaps.MappedFile, memmap_handles.SentFile] = {}
        self._segment_count = 0
        self.holds_several_tasks = False
        if is_starting_a_process():
            malloc_trim.trim_for_workers()

    def reduce(self, obj: Any) -> Reduced | None:
        """The reduction that sends `obj` as a handle, or None if it is to be pickled as usual."""
        cls = type(obj)
        if cls is Segment:
            self._segment_count += 1
            return reduce_segment(obj, self._segment_count - 1)
        if issubclass(cls, Source):
            by_value = obj.segment is None or _goes_by_value(obj.segment, obj.segment.size)
            return reduce_source(obj, bytes(obj.buffer) if by_value else obj.segment)
        if issubclass(cls, (SharedObject, NodeBase)):
            handle = handle_of(obj) if issubclass(cls, NodeBase) else obj._handle()
            return or_lost, (handle.reopen, *handle.arguments)
        return self._reduce_array(obj)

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


def _message_of(pickler: Any) -> Message:
    message: Message | None = vars(pickler).get("_onecopy")
    if message is None:
        message = vars(pickler)["_onecopy"] = Message()
    return message


@cached_by_class
def _may_be_shared(cls: type) -> bool:
    """Whether instances may travel as handles by themselves. All others cost one lookup."""
    return issubclass(cls, (SharedObject, NodeBase, Source, Segment)) or is_array_type(cls)


def install() -> None:
    """Put the override on ForkingPickler, in front of any that another library has put there."""
    earlier = getattr(ForkingPickler, "reducer_override", None)

    def reducer_override(pickler: Any, obj: Any) -> Any:
        cls = type(obj)
        if _may_be_shared(cls):
            is_surely_unshared = (
                not segment_mapping_count() and not memmaps.any_known() and is_array_type(cls)
            )
            if not is_surely_unshared and (reduced := _message_of(pickler).reduce(obj)):
                return reduced
        elif cls is FunctionType and (obj.__module__, obj.__name__) in _CHUNK_RUNNERS:
            _message_of(pickler).holds_several_tasks = True  # a chunk names its runner before its tasks
        if reduced := reduce_parts(obj):
            return reduced
        return NotImplemented if earlier is None else earlier(pickler, obj)

    patch(Patch.FORKING_PICKLER, ForkingPickler, "reducer_override", reducer_override)
    _join_running_dumps()


def _join_running_dumps() -> None:
    """Make a message that is being pickled send handles too, as when a `__getstate__` made the first share.

    A pickler looks for its override only when a dump starts, but reads its dispatch table for each object.
    """
    for frame in callers(Probe.RUNNING_DUMP):
        if module_of(frame) == "multiprocessing.reduction":
            protocol = frame.f_locals.get("protocol") or pickle.DEFAULT_PROTOCOL
            for pickler in gc.get_objects():  # no variable of that frame has it
                if type(pickler) is ForkingPickler:
                    pickler.dispatch_table = _OverridingTable(pickler, protocol)
            return


class _OverridingTable(dict[type, Callable[[Any], Any]]):
    """A pickler's dispatch table that asks its `reducer_override` first."""

    def __init__(self, pickler: Any, protocol: int) -> None:
        super().__init__(pickler.dispatch_table)
        self._pickler = weakref.proxy(pickler)  # a cycle would keep all that it pickled alive
        self._protocol = protocol

    def __getitem__(self, cls: type) -> Callable[[Any], Any]:
        is_ours = _may_be_shared(cls) or adapter_for(cls).take_apart is not None
        return self._reduce if is_ours else super().__getitem__(cls)

    def _reduce(self, obj: Any) -> Any:
        if (reduced := self._pickler.reducer_override(obj)) is not NotImplemented:
            return reduced
        stock = self.get(type(obj))
        return stock(obj) if stock else obj.__reduce_ex__(self._protocol)
