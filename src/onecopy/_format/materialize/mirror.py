"""Private copies of views that overlap, made without expanding each one."""

import mmap

import numpy as np

from onecopy._format.wire.ndarray import array_at, extent, lowest_address
from onecopy._util.range_set import RangeSet


class Mirror:
    """A private copy of a buffer. Only the parts that are asked for are copied, or take any memory."""

    def __init__(self, buffer: memoryview) -> None:
        self._source = np.frombuffer(buffer, np.uint8)
        self._copy = np.frombuffer(mmap.mmap(-1, len(self._source), mmap.MAP_PRIVATE), np.uint8)
        self._source_address = lowest_address(self._source)
        self._copy_address = lowest_address(self._copy)
        self._copied = RangeSet()

    def copy_of_view(self, view: np.ndarray) -> np.ndarray:
        """The same view of the copy as `view` is of the buffer."""
        start, first, end = (address - self._source_address for address in extent(view))
        for low, high in self._copied.missing(start, end):
            self._copy[low:high] = self._source[low:high]
            self._copied.add(low, high)
        address = self._copy_address + first
        return array_at(address, view.shape, view.strides, view.dtype, self._copy, view.flags.writeable)
