"""Private mappings for arrays to lie on, which take address space only for the arrays that are in use.

A mapping of the whole segment would be simpler, but `ulimit -v`, `ulimit -d` and strict overcommit count all
of it. A mapping for each array would run into the kernel's limit on their number.
"""

import mmap
import weakref
from collections.abc import Callable
from typing import Protocol

from onecopy._shm.dirty_pages import whole_pages
from onecopy._shm.memory_map import MemoryMap, segment_mapping_count
from onecopy._thresholds import TRIMMED_MAPPING
from onecopy._util.range_set import RangeSet

_LONGEST_READAHEAD = 16 << 20
# A process that holds many mappings maps whole windows: aligned ranges that later arrays can use too.
_SMALLEST_WINDOW, _LARGEST_WINDOW, _MAPPINGS_PER_DOUBLING = 128 << 10, 64 << 20, 4096
_RUNS_PER_DOUBLING = 64


class MappedSegment(Protocol):
    """What this module needs of a Segment."""

    size: int
    holder_mappings: "weakref.WeakSet[MemoryMap]"

    def map(self, start: int, end: int, is_writable: bool, is_sparse: bool) -> MemoryMap: ...
    def private(self, start: int, end: int) -> MemoryMap: ...


class MappingPool:
    """Finds a private mapping for each array that is read from a record.

    No earlier array has had the same bytes in that mapping, so each read sees the stored values.
    """

    def __init__(self) -> None:
        self._latest: Callable[[], MemoryMap | None] = lambda: None
        self._windows: weakref.WeakValueDictionary[tuple[int, int], MemoryMap] = weakref.WeakValueDictionary()

    def claim(self, segment: MappedSegment, start: int, end: int) -> MemoryMap:
        latest = self._latest()
        if latest is not None and latest.claim(start, end):
            return latest
        # If the array ends just past the latest mapping, the arrays are being read in order: map ahead.
        if latest is not None and 0 < end - (latest.offset + latest.size) <= 2 * (end - start):
            ahead = min(2 * latest.size, _LONGEST_READAHEAD)
            mapping = _claimed(segment.private(start, max(end, start + ahead)), start, end)
        else:
            mapping = self._in_window(segment, start, end) or _claimed(
                segment.private(start, end), start, end
            )
        self._latest = weakref.ref(mapping)
        return mapping

    def _in_window(self, segment: MappedSegment, start: int, end: int) -> MemoryMap | None:
        """Claim the bytes in their window. None if the process holds few mappings, or the claim fails."""
        doublings = segment_mapping_count() // _MAPPINGS_PER_DOUBLING
        if doublings == 0:
            return None
        size = min(_SMALLEST_WINDOW << doublings, _LARGEST_WINDOW)
        first = start - start % size
        window = self._windows.get((first, size))
        if window is not None and window.claim(start, end):
            return window
        if window is not None and not window.is_used_up:
            return None
        window = _claimed(segment.private(first, max(first + size, end)), start, end)
        self._windows[first, size] = window
        return window


def _claimed(fresh: MemoryMap, start: int, end: int) -> MemoryMap:
    fresh.claim(start, end)
    return fresh


class SparseMapping:
    """One mapping for arrays that may be views of each other, and that become known one at a time.

    Only their pages become writable, and the rest is unmapped when this object is dropped.
    """

    def __init__(self, segment: MappedSegment, start: int, end: int) -> None:
        self.mapping: MemoryMap | None = None
        self._segment = segment
        self._start, self._end = whole_pages(start, end, segment.size)
        self._is_sparse = self._end - self._start >= TRIMMED_MAPPING
        self._used = RangeSet()

    def covering(self, start: int, end: int) -> MemoryMap:
        """The mapping, with these bytes of the segment ready for an array."""
        if self.mapping is None:
            self.mapping = self._segment.map(self._start, self._end, True, self._is_sparse)
            self._segment.holder_mappings.add(self.mapping)
        if self._is_sparse:
            # Each run of pages costs a mapping, so many scattered arrays get coarser ones.
            grain = mmap.PAGESIZE << (len(self._used) // _RUNS_PER_DOUBLING)
            low, high = start - self._start, end - self._start
            for run in self._used.missing(low - low % grain, min(high + -high % grain, self.mapping.size)):
                self.mapping.allow_writes(*run)
                self._used.add(*run)
        return self.mapping

    def __del__(self) -> None:
        if self.mapping is not None and self._used:
            self.mapping.keep_only(self._used.present(0, self.mapping.size))
