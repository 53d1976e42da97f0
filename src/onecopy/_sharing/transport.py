"""Makes `multiprocessing` send shared data as handles. Plain `pickle` is untouched, and writes values.

One `reducer_override` on ForkingPickler recognises arrays and tensors by their address. Registering
reducers by type would miss subclasses, and torch would overwrite the one for tensors.
"""

import os
import sys
from multiprocessing.reduction import ForkingPickler
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from onecopy._codec.arrays import array_at, extent, private_copy
from onecopy._codec.collection import Collection, NodeBase
from onecopy._codec.node import place_of, reopen_node
from onecopy._codec.source import Source
from onecopy._segment.array_mappings import SparseMapping
from onecopy._segment.handles import Reduced, is_starting_a_process, or_lost, reduce_segment
from onecopy._segment.mapping import Mapping, mapping_at, private_mappings
from onecopy._segment.pages import Ranges, WrittenPages
from onecopy._segment.segment import Segment, any_open
from onecopy._sharing import heap, memmaps
from onecopy._sharing.adapters import take_apart
from onecopy._sharing.dense import as_dense, is_array_type
from onecopy._sharing.live_arrays import guard_storages, live_view

_FEW_MAPPINGS = 64  # a process that holds more gets copies of small arrays
_SMALL = 4 << 20
SMALL_RESULT = 16 << 20
_POOL_LOOPS = {("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_sendback_result")}

_CHUNK_RUNNERS = {
    ("multiprocessing.pool", "mapstar"),
    ("multiprocessing.pool", "starmapstar"),
    ("concurrent.futures.process", "_process_chunk"),
}

Patches = list[tuple[int, bytes]]


class Arrival:
    """The receiver's side of one of the sender's mappings. Each message gets a fresh one."""

    def __init__(self, segment: Segment, offset: int, size: int) -> None:
        self._segment, self._offset = segment, offset
        self._space = SparseMapping(segment, offset, offset + size)
        self._copied = 0

    def view(
        self,
        first: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype,
        writeable: bool,
        patches: Patches,
    ) -> np.ndarray:
        buffer = self._segment.buffer
        stored = array_at(buffer.address + self._offset + first, shape, strides, dtype, buffer, writeable)
        if self._space.mapping is None and not patches and private_mappings() >= _FEW_MAPPINGS:
            self._copied += stored.nbytes
            if self._copied < _SMALL:
                return private_copy(stored)
        low, _, high, _ = extent(stored)
        mapping = self._space.covering(low - buffer.address, high - buffer.address)
        for offset, data in patches:
            memoryview(mapping)[offset : offset + len(data)] = data
        return array_at(mapping.address + first, shape, strides, dtype, mapping, writeable)


class Departure:
    """One private mapping, with all its pieces, in one message: a handle, plus the written pages."""

    def __init__(self, mapping: Mapping, written: dict[Mapping, WrittenPages] | None = None) -> None:
        self._mapping = mapping
        self._written = {} if written is None else written
        self._claimed = Ranges()
        self._patched = Ranges()
        self._sent_by_value = 0

    def __reduce__(self) -> Reduced:
        _, offset, size = self._mapping.origin
        return or_lost, (Arrival, self._mapping.segment, offset, size)

    def apart_from_others(self, array: np.ndarray) -> "Departure":
        """This one, or a new one if an earlier view overlaps `array`."""
        low, _, high, _ = extent(array)
        departure = Departure(self._mapping, self._written) if self._claimed.present(low, high) else self
        departure._claimed.add(low, high)
        return departure

    def reduce_view(self, array: np.ndarray, piece: Mapping) -> Reduced:
        low, first, high = (address - piece.address for address in extent(array)[:3])
        shift = piece.address - piece.origin[0]
        written = self._written.get(piece) or self._written.setdefault(piece, WrittenPages(piece))
        needed = [
            part
            for start, end in written.within(low, high)
            for part in self._patched.missing(shift + start, shift + end)
        ]
        # A small view goes by value, until such views have cost more than their written pages would.
        if needed and self._sent_by_value + array.nbytes < sum(end - start for start, end in needed) // 2:
            self._sent_by_value += array.nbytes
            return _by_value(array)
        patches = [(start, bytes(memoryview(piece)[start - shift : end - shift])) for start, end in needed]
        for start, end in needed:
            self._patched.add(start, end)
        geometry = shift + first, array.shape, array.strides, array.dtype, array.flags.writeable
        return or_lost, (Arrival.view, self, *geometry, patches)


class Message:
    """What one pickler has sent so far."""

    def __init__(self) -> None:
        self._departures: dict[tuple[Segment, tuple[int, int, int]], Departure] = {}
        self._openings: dict[memmaps.File, memmaps.Opening] = {}
        self._segments = 0
        self.holds_several_tasks = False
        if is_starting_a_process():
            heap.trim_for_workers()

    @staticmethod
    def _is_pool_result() -> bool:
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_globals.get("__name__") != "multiprocessing.queues":
            frame = frame.f_back
        caller = frame and frame.f_back
        return caller is not None and (caller.f_globals.get("__name__"), caller.f_code.co_name) in _POOL_LOOPS

    def _goes_by_value(self, segment: Segment, size: int) -> bool:
        """Tasks may each share their small result, and a descriptor for every one would be too many."""
        return size <= SMALL_RESULT and segment.maker == os.getpid() and self._is_pool_result()

    def reduce(self, obj: Any) -> Reduced | None:
        cls = type(obj)
        if cls is Segment:
            self._segments += 1
            return reduce_segment(obj, self._segments - 1)
        if issubclass(cls, Source):
            by_value = obj.segment is None or self._goes_by_value(obj.segment, obj.segment.size)
            made = open_source, cls, bytes(obj.buffer) if by_value else obj.segment, obj.guarded
            # As state, because a live object may be the dataset that holds this very collection.
            return or_lost, made, obj.live or None, None, None, give_live
        if issubclass(cls, Collection):
            reopen, arguments = obj._handle()
            return or_lost, (reopen, *arguments)
        if issubclass(cls, NodeBase):
            return or_lost, (reopen_node, *place_of(obj))
        return self._reduce_array(obj)

    def _reduce_array(self, obj: Any) -> Reduced | None:
        dense = as_dense(obj)
        if dense is None or dense.array.size == 0:
            return None
        address = extent(dense.array)[0]
        mapping = mapping_at(address)
        if mapping is None and not memmaps.is_known(address):
            return None
        if mapping is None and type(obj) in (np.ndarray, np.memmap):
            return memmaps.reduce_view(obj, {} if self.holds_several_tasks else self._openings)
        if mapping is None or dense.dress is not None:
            if getattr(obj, "grad_fn", None) is not None:
                return None  # torch refuses to send part of a graph, and says why
            dress, arguments = dense.reduction()
            return or_lost, (dress, *arguments)
        if mapping.shared:
            geometry = obj.shape, obj.strides, obj.dtype, obj.flags.writeable
            first = extent(obj)[1] - mapping.address
            return or_lost, (
                live_view,
                mapping.segment,
                first,
                bool(guard_storages.cache_info().currsize),
                *geometry,
            )
        if self._goes_by_value(mapping.segment, obj.nbytes):
            return _by_value(obj)
        key = mapping.segment, mapping.origin
        departure = self._departures.get(key) or Departure(mapping)
        if self.holds_several_tasks:  # and one task's writes must not reach the next
            departure = departure.apart_from_others(obj)
        self._departures[key] = departure
        return departure.reduce_view(obj, mapping)


def _by_value(array: np.ndarray) -> Reduced:
    """NumPy's own reduction would change the byte order and the strides."""
    copy = private_copy(array)
    low, first, high, _ = extent(copy)
    data = bytearray(array_at(low, (high - low,), (1,), np.dtype(np.uint8), copy).data)
    return _from_bytes, (data, first - low, copy.shape, copy.strides, copy.dtype, copy.flags.writeable)


def _from_bytes(
    data: bytearray,
    first: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype,
    writeable: bool,
) -> np.ndarray:
    memory = np.frombuffer(data, np.uint8)
    return array_at(extent(memory)[0] + first, shape, strides, dtype, memory, writeable)


def open_source(cls: type[Source], data: Any, guarded: bool) -> Source:
    if type(data) is Segment:
        return cls(data.buffer, data, guarded=guarded)
    return cls(data, guarded=guarded)


def give_live(source: object, live: list[object]) -> None:
    if isinstance(source, Source):
        source.live = live


def _is_shared(part: Any) -> bool:
    """Whether an adapted object's part is, or holds, something that travels as a handle."""
    if issubclass(type(part), (Collection, NodeBase)):
        return True
    if (dense := as_dense(part)) is not None:
        return mapping_at(extent(dense.array)[0]) is not None
    taken = take_apart(part)
    return any(map(_is_shared, part if type(part) is tuple else taken[1] if taken else ()))


def reduce_parts(obj: Any) -> Reduced | None:
    """For another library's object, such as a frame, whose parts are shared."""
    if any_open() and (taken := take_apart(obj)) and any(map(_is_shared, taken[1])):
        return or_lost, (taken[0], *taken[1])
    return None


def _message_of(pickler: Any) -> Message:
    message: Message = vars(pickler).get("_onecopy") or vars(pickler).setdefault("_onecopy", Message())
    return message


def install() -> None:
    earlier = getattr(ForkingPickler, "reducer_override", None)

    def reducer_override(pickler: Any, obj: Any) -> Any:
        cls = type(obj)
        if issubclass(cls, (Collection, NodeBase, Source, Segment)) or (
            (private_mappings() or memmaps.any_known()) and is_array_type(cls)
        ):
            reduced = _message_of(pickler).reduce(obj)
            if reduced is not None:
                return reduced
        elif cls is FunctionType and (obj.__module__, obj.__name__) in _CHUNK_RUNNERS:
            _message_of(pickler).holds_several_tasks = True  # a chunk names its runner before its tasks
        return reduce_parts(obj) or (NotImplemented if earlier is None else earlier(pickler, obj))

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign]
