"""Which pages of a private mapping this process has written to."""

import mmap
from bisect import bisect_left, bisect_right

import numpy as np

from onecopy._segment import linux
from onecopy._segment.mapping import Mapping

Range = tuple[int, int]


def whole_pages(start: int, end: int, limit: int) -> Range:
    return start - start % mmap.PAGESIZE, min(end + -end % mmap.PAGESIZE, limit)


def drop_unwritten(start: int, end: int) -> None:
    """Unmap the pages between two addresses, if all are clean pages of a file. They come back on use."""
    import ctypes

    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    copied = linux.copied_pages(start, (end - start) // mmap.PAGESIZE) if start < end else None
    if copied is not None and not copied.any():
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


class Ranges:
    """A set of integers, held as sorted half-open ranges."""

    def __init__(self) -> None:
        self._edges: list[int] = []

    def __len__(self) -> int:
        """The number of separate ranges."""
        return len(self._edges) // 2

    def add(self, start: int, end: int) -> None:
        left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
        self._edges[left:right] = [start] * (left % 2 == 0) + [end] * (right % 2 == 0)

    def missing(self, start: int, end: int) -> list[Range]:
        """The parts of a range that are not in the set."""
        return self._parts(start, end, inside=False)

    def present(self, start: int, end: int) -> list[Range]:
        return self._parts(start, end, inside=True)

    def _parts(self, start: int, end: int, inside: bool) -> list[Range]:
        left, right = bisect_right(self._edges, start), bisect_left(self._edges, end)
        cuts = [start, *self._edges[left:right], end]
        first = 0 if (left % 2 == 1) == inside else 1
        return [(cuts[i], cuts[i + 1]) for i in range(first, len(cuts) - 1, 2)]


class WrittenPages:
    """Answers for one mapping at one moment, and looks at each page only once."""

    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        self._seen = Ranges()
        self._written = Ranges()

    def within(self, start: int, end: int) -> list[Range]:
        """The written pages that hold any of these bytes, as offsets into the mapping."""
        start, end = whole_pages(start, end, self._mapping.size)
        for low, high in self._seen.missing(start, end):
            edges = np.flatnonzero(np.diff(self._flags(low, high), prepend=False, append=False))
            for first, last in (low + edges.reshape(-1, 2) * mmap.PAGESIZE).tolist():
                self._written.add(first, min(last, high))
            self._seen.add(low, high)
        return self._written.present(start, end)

    def _flags(self, start: int, end: int) -> np.ndarray:
        flags = linux.copied_pages(self._mapping.address + start, len(range(start, end, mmap.PAGESIZE)))
        if flags is not None:
            return flags
        return np.frombuffer(self._mapping.differing_pages(self._mapping.segment.buffer, start, end), bool)
