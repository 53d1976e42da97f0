"""Merging: a new segment whose bytes a process of this user has already uses that file, its *twin*.

A topic only narrows the search. What makes a file a twin is that it is sealed, and compares equal. A draft is
listed under the topic's mutex, and only if it has found no twin. So of several that end together, one stays.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from onecopy._os import procfs, vectored_io
from onecopy._os.syscall_errors import growth_error
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import BackingFile
from onecopy._shm.memory_map import are_equal
from onecopy._shm.segment import Draft, Segment, segment_on_twin
from onecopy._thresholds import MERGED, UNCHECKED_GROWTH
from onecopy._util.range_set import Range, RangeSet

_BLOCK = 256 << 10  # compared at a time, within the processor's cache
_GRAIN = 4096  # written as a whole if any of it differs
_MOST_CANDIDATES = 16  # open at once
_MOST_MISSES = 8  # blocks in a row that differ, after which a file is no longer followed
_UNCHECKED = 16 << 20  # the growth that is granted at a time while a file is followed
_PATIENCE = 0.25  # seconds for the mutex, which its owner needs for a millisecond or two


class MergingDraft:
    """A draft that becomes a segment on a twin if there is one.

    While its bytes equal those of a candidate, it *follows* that file, and leaves holes in its own. So a
    latecomer needs no room for a copy. A `Sink` asks it what to write.
    """

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._draft = Draft(topic)
        self.fd = self._draft.fd
        self._own = RangeSet()  # the bytes that are in the draft's file. The others are the followed file's
        self._size = self._own_size = self._expected = 0
        self._allowed = UNCHECKED_GROWTH  # the size up to which its own bytes have been found to fit
        self._candidates: dict[str, BackingFile] = {}  # by name
        self._misses: dict[str, int] = {}  # for the candidates that are still worth following
        self._followed: BackingFile | None = None
        self._next_search = 0
        self._blocks: tuple[np.ndarray, ...] = ()

    def close(self) -> None:
        """Free what has not become a segment."""
        self._close_candidates()
        if not self._draft.is_sealed:
            self._draft.backing.close()

    def _close_candidates(self) -> None:
        self._followed = None
        self._misses.clear()
        while self._candidates:
            self._candidates.popitem()[1].close()

    def allow_growth(self, size: int, needed: int, expected: int) -> int:
        """As `Draft.allow_growth`. While there is a file to follow, only what is written is checked."""
        self._expected = max(needed, expected)
        if size >= self._next_search and self._followed is None:
            self._next_search = 4 * max(size, MERGED)  # another rank may have finished by then
            self._close_candidates()
            self._misses = dict.fromkeys(self._search(set()), 0)
        if self._misses:
            return needed + _UNCHECKED
        holes = size - min(self._own_size, size)
        self._allowed = self._draft.allow_growth(size - holes, needed - holes, expected)
        return self._allowed + holes

    def _search(self, skipped: set[str]) -> list[str]:
        """Open more files of the topic, and return their names. A failure costs only the merge."""
        found: list[str] = []
        with suppress(OSError):
            for backing in selection.for_new_files().find(self._topic, is_optional=True):
                is_new = backing.name not in skipped and backing.name not in self._candidates
                if is_new and os.fstat(backing.fd).st_size >= MERGED:
                    self._candidates[backing.name] = backing
                    found.append(backing.name)
                else:
                    backing.close()
                if len(found) == _MOST_CANDIDATES:
                    break
        return found

    def runs_to_write(self, position: int, data: memoryview) -> Iterator[Range]:
        """The ranges of the file that must get their part of `data`, which belongs at `position`."""
        start, end = position, position + len(data)
        self._size = max(self._size, end)
        while start < end and self._misses and not self._own.present(start, end):
            stop = min(start - start % _GRAIN + _BLOCK, end)
            runs = self._unlike(start, data[start - position : stop - position])
            for run in runs:
                self._add_own(*run)
                yield run
            start = stop
        if start < end:
            self._add_own(start, end)
            yield start, end

    def _unlike(self, start: int, data: memoryview) -> list[Range]:
        """Where one block differs from the followed file. The first candidate that fits one is followed."""
        end = start + len(data)
        for name in list(self._misses):
            theirs = self._read(self._candidates[name].fd, start, end, 0)
            runs = [(start, end)] if theirs is None else _differing_runs(start, data, theirs)
            is_like = 2 * sum(high - low for low, high in runs) < len(data)
            if len(data) > _GRAIN:
                self._misses[name] = 0 if is_like else self._misses[name] + 1
                if is_like:
                    self._follow(name)
                elif self._misses[name] == _MOST_MISSES:
                    del self._misses[name]
            if self._candidates[name] is self._followed:
                return runs
        return [(start, end)]

    def _follow(self, name: str) -> None:
        followed = self._candidates.pop(name)
        self._close_candidates()
        self._followed, self._candidates[name], self._misses[name] = followed, followed, 0

    def _add_own(self, start: int, end: int) -> None:
        """Count these bytes as the draft's own, and make the check that `allow_growth` has left out."""
        needed = self._own_size + sum(high - low for low, high in self._own.missing(start, end))
        if needed > self._allowed:
            self._allowed = self._draft.allow_growth(self._own_size, needed, self._expected)
        self._own_size = needed
        self._own.add(start, end)

    def make_own(self, start: int, end: int, is_new: bool) -> None:
        """Have these bytes in the draft's file, to be mapped. `is_new` says that they are still to come."""
        self._size = max(self._size, end)
        if is_new:
            self._add_own(start, end)
        for low, high in self._own.missing(start, end):
            assert self._followed is not None
            for at in range(low, high, _BLOCK):
                stop = min(at + _BLOCK, high)
                self._add_own(at, stop)
                block = self._read(self._followed.fd, at, stop, 0)
                assert block is not None
                try:
                    vectored_io.write(self.fd, at, [block.ctypes.data, len(block)])
                except OSError as error:
                    raise growth_error("shared memory", stop, error.errno, self.fd) from None

    def _read(self, fd: int, start: int, end: int, buffer: int) -> np.ndarray | None:
        """A block of a file, in one of two reused buffers. None if the file is shorter."""
        self._blocks = self._blocks or (np.empty(_BLOCK, np.uint8), np.empty(_BLOCK, np.uint8))
        block = self._blocks[buffer][: end - start]
        try:
            vectored_io.read(fd, start, [block.ctypes.data, end - start])
        except OSError:
            return None
        return block

    def finish(self, orders: bytes) -> Segment:
        """The segment: on a twin, or else on the draft's own file.

        `orders` has the edges of the ranges that hold only a set's order, in which a twin may differ.
        """
        if self._size < MERGED:
            return self._draft.seal()
        ignored = np.sort(np.frombuffer(orders, np.int64))
        if self._followed is not None and self._equals(self._followed, ignored):
            return self._adopt(self._followed)
        self.make_own(0, self._size, is_new=False)
        compared = set() if self._followed is None else {self._followed.name}
        while True:
            self._close_candidates()
            with _briefly_locked(self._topic):
                if not (found := self._search(compared)):
                    return self._draft.seal()
            for name in found:
                if self._equals(self._candidates[name], ignored):
                    return self._adopt(self._candidates[name])
            compared.update(found)

    def _equals(self, other: BackingFile, ignored: np.ndarray) -> bool:
        """Whether the draft's own bytes equal those of a file, whose size must be the draft's."""
        if os.fstat(other.fd).st_size != self._size:
            return False
        for low, high in self._own.present(0, self._size):
            for start in range(low, high, _BLOCK):
                end = min(start + _BLOCK, high)
                ours, theirs = self._read(self.fd, start, end, 0), self._read(other.fd, start, end, 1)
                if ours is None or theirs is None:
                    return False
                if not are_equal(ours, theirs):
                    differing = start + np.flatnonzero(ours != theirs)
                    if not np.all(np.searchsorted(ignored, differing, "right") % 2):
                        return False
        return True

    def _adopt(self, twin: BackingFile) -> Segment:
        del self._candidates[twin.name]
        self.close()
        return segment_on_twin(twin)


def _differing_runs(start: int, ours: memoryview, theirs: np.ndarray) -> list[Range]:
    """The runs of grains in which two blocks differ. The blocks belong at `start`."""
    if are_equal(ours, theirs):
        return []
    runs, end = RangeSet(), start + len(ours)
    for at in range(start - start % _GRAIN, end, _GRAIN):
        low, high = max(at, start), min(at + _GRAIN, end)
        if not are_equal(ours[low - start : high - start], theirs[low - start : high - start]):
            runs.add(low, high)
    return runs.present(start, end)


@contextmanager
def _briefly_locked(topic: str) -> Iterator[None]:
    """Hold the topic's mutex, if it can be had at once or nearly. Without it, two copies may stay."""
    deadline = time.monotonic() + _PATIENCE
    mutex = selection.mutex_for(topic)
    try:
        with suppress(OSError):
            while not mutex.acquire(0.01) and time.monotonic() < deadline:
                if mutex.owner_pid is not None and procfs.is_stopped(mutex.owner_pid):
                    break
        yield
    finally:
        mutex.release()
