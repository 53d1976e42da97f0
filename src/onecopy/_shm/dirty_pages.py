"""Which pages of a private mapping this process has written to."""

import mmap

import numpy as np

from onecopy._os import procfs
from onecopy._shm.memory_map import MemoryMap
from onecopy._util.range_set import Range, RangeSet


def whole_pages(start: int, end: int, limit: int) -> Range:
    """Widen a range to page boundaries, but not beyond `limit`."""
    return start - start % mmap.PAGESIZE, min(end + -end % mmap.PAGESIZE, limit)


def drop_unwritten(start: int, end: int) -> None:
    """Unmap the pages between two addresses, if all are clean pages of a file. They come back on use."""
    import ctypes

    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    copied = procfs.copied_pages(start, (end - start) // mmap.PAGESIZE) if start < end else None
    if copied is not None and not copied.any():
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


class WrittenPages:
    """Finds the written pages of one mapping. It looks at each page only once, so it misses later writes."""

    def __init__(self, mapping: MemoryMap) -> None:
        self._mapping = mapping
        self._seen = RangeSet()
        self._written = RangeSet()

    def within(self, start: int, end: int) -> list[Range]:
        """The written pages that hold any of these bytes, as offsets into the mapping."""
        start, end = whole_pages(start, end, self._mapping.size)
        for low, high in self._seen.missing(start, end):
            flags = self._written_flags(low, high)
            edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))  # where runs start and end
            for first, last in (low + edges.reshape(-1, 2) * mmap.PAGESIZE).tolist():
                self._written.add(first, min(last, high))
            self._seen.add(low, high)
        return self._written.present(start, end)

    def _written_flags(self, start: int, end: int) -> np.ndarray:
        """A bool for each page: from pagemap, or else from a comparison with the segment."""
        flags = procfs.copied_pages(self._mapping.address + start, len(range(start, end, mmap.PAGESIZE)))
        if flags is not None:
            return flags
        return np.frombuffer(self._mapping.differing_pages(self._mapping.segment.buffer, start, end), bool)
