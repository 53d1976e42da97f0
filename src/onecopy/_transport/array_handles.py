"""Sends a view of a private mapping as its place in the segment, plus the pages that were written."""

import numpy as np

from onecopy._format.wire.ndarray import array_at, extent, lowest_address, private_copy
from onecopy._shm.array_mappings import SparseMapping
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import MemoryMap, segment_mapping_count
from onecopy._shm.segment import Segment
from onecopy._thresholds import COPIED_PER_MESSAGE, FEW_MAPPINGS
from onecopy._transport.segment_handles import Reduced, or_lost
from onecopy._util.range_set import RangeSet

Patches = list[tuple[int, bytes]]  # each run of written pages: its offset in the mapping, and its contents


class ReceivedMapping:
    """The receiver's side of one of the sender's mappings. Each message gets a fresh one."""

    def __init__(self, segment: Segment, offset: int, size: int) -> None:
        self._segment, self._offset = segment, offset
        self._sparse = SparseMapping(segment, offset, offset + size)
        self._copied = 0  # bytes of the arrays that were candidates for a private copy

    def view(
        self,
        first: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype,
        writeable: bool,
        patches: Patches,
    ) -> np.ndarray:
        """Rebuild one of the sender's arrays, whose first element is at offset `first` of the mapping."""
        buffer = self._segment.buffer
        stored = array_at(buffer.address + self._offset + first, shape, strides, dtype, buffer, writeable)
        if self._sparse.mapping is None and not patches and segment_mapping_count() >= FEW_MAPPINGS:
            self._copied += stored.nbytes
            if self._copied < COPIED_PER_MESSAGE:
                return private_copy(stored)
        low, _, high = extent(stored)
        mapping = self._sparse.covering(low - buffer.address, high - buffer.address)
        for offset, data in patches:
            memoryview(mapping)[offset : offset + len(data)] = data
        return array_at(mapping.address + first, shape, strides, dtype, mapping, writeable)


class SentMapping:
    """The sender's side of one private mapping in one message. It unpickles as a ReceivedMapping.

    The mapping may have been trimmed to *pieces*, whose offsets still count from the start of the whole. Each
    written page is sent once, with the first view that needs it.
    """

    def __init__(self, mapping: MemoryMap, written: dict[MemoryMap, WrittenPages] | None = None) -> None:
        self._mapping = mapping
        self._written = {} if written is None else written
        self._claimed = RangeSet()  # the addresses of the views that `for_separate_task` has seen
        self._patched = RangeSet()  # the written pages that were sent, as offsets into the whole mapping
        self._sent_by_value = 0

    def __reduce__(self) -> Reduced:
        mapping = self._mapping
        return or_lost, (ReceivedMapping, mapping.segment, mapping.whole_offset, mapping.whole_size)

    def for_separate_task(self, array: np.ndarray) -> "SentMapping":
        """This one, or a new one if an earlier view overlaps `array`."""
        low, _, high = extent(array)
        sent = SentMapping(self._mapping, self._written) if self._claimed.present(low, high) else self
        sent._claimed.add(low, high)
        return sent

    def reduce_view(self, array: np.ndarray, piece: MemoryMap) -> Reduced:
        """The reduction of an array that lies on `piece` of this mapping."""
        low, first, high = (address - piece.address for address in extent(array))
        shift = piece.address - piece.whole_address
        written = self._written.get(piece)
        if written is None:
            written = self._written[piece] = WrittenPages(piece)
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
    """Send an array as a copy of its bytes. NumPy's own reduction would change its byte order and strides."""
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
