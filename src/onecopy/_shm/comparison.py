"""Compares a draft with another file, a block at a time. Reading is quicker than mapping both."""

import os
from mmap import PAGESIZE

import numpy as np

from onecopy._os import vectored_io
from onecopy._shm.memory_map import are_equal
from onecopy._util.range_set import Range, RangeSet

BLOCK = 256 << 10  # within the processor's cache
_PROBES = 16
_MOST_RUNS = 64  # of an overlay, each of which costs a mapping


class BlockReader:
    """Reads into one buffer, which the next read overwrites."""

    def __init__(self) -> None:
        self._buffer = np.empty(BLOCK, np.uint8)

    def read(self, fd: int, start: int, end: int) -> np.ndarray | None:
        """None if the file is shorter."""
        try:
            vectored_io.read(fd, start, [self._buffer.ctypes.data, end - start])
        except OSError:
            return None
        return self._buffer[: end - start]


def differing_runs(start: int, ours: memoryview | np.ndarray, theirs: np.ndarray | None) -> list[Range]:
    """The runs of pages in which two blocks that begin at `start` differ, cut at the blocks' ends."""
    runs, end = RangeSet(), start + len(ours)
    if theirs is None:
        return [(start, end)]
    if are_equal(ours, theirs):
        return []
    for at in range(start - start % PAGESIZE, end, PAGESIZE):
        low, high = max(at, start), min(at + PAGESIZE, end)
        if not are_equal(ours[low - start : high - start], theirs[low - start : high - start]):
            runs.add(low, high)
    return runs.present(start, end)


def total(runs: list[Range]) -> int:
    return sum(end - start for start, end in runs)


class Comparison:
    """A draft of `size` bytes, to be compared. `orders` has the edges of the ranges with a set's order."""

    def __init__(self, fd: int, size: int, orders: bytes) -> None:
        self._fd, self._size = fd, size
        self._orders = np.sort(np.frombuffer(orders, np.int64))
        self._ours, self._theirs = BlockReader(), BlockReader()

    def _blocks(self, other: int, start: int, end: int) -> tuple[np.ndarray, np.ndarray | None]:
        ours = self._ours.read(self._fd, start, end)
        assert ours is not None
        return ours, self._theirs.read(other, start, end)

    def _differ_in_values(self, start: int, ours: np.ndarray, theirs: np.ndarray | None) -> bool:
        if theirs is None or len(self._orders) == 0:
            return theirs is None or not are_equal(ours, theirs)
        return not np.all(np.searchsorted(self._orders, start + np.flatnonzero(ours != theirs), "right") % 2)

    def likeness(self, other: int) -> float:
        """About what share of the longer file both have, by a few pages."""
        starts = [(2 * number + 1) * self._size // (2 * _PROBES) for number in range(_PROBES)]
        differing = sum(
            self._differ_in_values(start, *self._blocks(other, start, min(start + PAGESIZE, self._size)))
            for start in starts
        )
        return (1 - differing / _PROBES) * self._size / max(self._size, os.fstat(other).st_size)

    def runs_apart(self, other: int, ranges: list[Range], may_reorder: bool) -> list[Range] | None:
        """The runs of pages in which these ranges differ from the other file.

        None unless both have half of the longer file. An overlay keeps all of its base alive.
        With `may_reorder`, there are none if the files differ only in the order of sets.
        """
        other_size = os.fstat(other).st_size
        is_twin = may_reorder and other_size == self._size
        pages, differing = RangeSet(), 0
        for low, high in ranges:
            for start in range(low, high, BLOCK):
                ours, theirs = self._blocks(other, start, min(start + BLOCK, high))
                if runs := differing_runs(start, ours, theirs):
                    is_twin = is_twin and not self._differ_in_values(start, ours, theirs)
                    differing += total(runs)
                    for first, last in runs:
                        pages.add(first - first % PAGESIZE, last + -last % PAGESIZE)
                if not is_twin and 2 * differing > self._size:
                    return None
        if is_twin:
            return []
        if other_size != self._size:  # the sizes in their headers differ anyway
            pages.add(0, PAGESIZE)
        gaps = sorted(pages.missing(0, self._size), key=lambda gap: gap[0] - gap[1])
        for gap in gaps[_MOST_RUNS:]:
            pages.add(*gap)
        runs = pages.present(0, self._size)
        return runs if 2 * (self._size - total(runs)) >= max(self._size, other_size) else None
