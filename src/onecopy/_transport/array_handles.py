"""Sends a view of a private mapping as its place in the segment, plus the pages that were written."""

import numpy as np

from onecopy._format.wire.ndarray import array_at, extent, lowest_address, private_copy
from onecopy._shm.array_mappings import SparseMapping
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import MemoryMap, private_mappings
from onecopy._shm.segment import Segment
from onecopy._thresholds import COPIED_PER_MESSAGE, FEW_MAPPINGS
from onecopy._transport.segment_handles import Reduced, or_lost
from onecopy._util.range_set import RangeSet

Patches = list[tuple[int, bytes]]


class ReceivedMapping:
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
        if self._space.mapping is None and not patches and private_mappings() >= FEW_MAPPINGS:
            self._copied += stored.nbytes
            if self._copied < COPIED_PER_MESSAGE:
                return private_copy(stored)
        low, _, high = extent(stored)
        mapping = self._space.covering(low - buffer.address, high - buffer.address)
        for offset, data in patches:
            memoryview(mapping)[offset : offset + len(data)] = data
        return array_at(mapping.address + first, shape, strides, dtype, mapping, writeable)


class SentMapping:
    """One private mapping, with all its pieces, in one message: a handle, plus the written pages."""

    def __init__(self, mapping: MemoryMap, written: dict[MemoryMap, WrittenPages] | None = None) -> None:
        self._mapping = mapping
        self._written = {} if written is None else written
        self._claimed = RangeSet()
        self._patched = RangeSet()
        self._sent_by_value = 0

    def __reduce__(self) -> Reduced:
        _, offset, size = self._mapping.origin
        return or_lost, (ReceivedMapping, self._mapping.segment, offset, size)

    def apart_from_others(self, array: np.ndarray) -> "SentMapping":
        """This one, or a new one if an earlier view overlaps `array`."""
        low, _, high = extent(array)
        departure = SentMapping(self._mapping, self._written) if self._claimed.present(low, high) else self
        departure._claimed.add(low, high)
        return departure

    def reduce_view(self, array: np.ndarray, piece: MemoryMap) -> Reduced:
        low, first, high = (address - piece.address for address in extent(array))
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
            return reduce_by_value(array)
        patches = [(start, bytes(memoryview(piece)[start - shift : end - shift])) for start, end in needed]
        for start, end in needed:
            self._patched.add(start, end)
        geometry = shift + first, array.shape, array.strides, array.dtype, array.flags.writeable
        return or_lost, (ReceivedMapping.view, self, *geometry, patches)


def reduce_by_value(array: np.ndarray) -> Reduced:
    """NumPy's own reduction would change the byte order and the strides."""
    copy = private_copy(array)
    low, first, high = extent(copy)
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
    return array_at(lowest_address(memory) + first, shape, strides, dtype, memory, writeable)
