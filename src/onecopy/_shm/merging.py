"""Merging: a new segment whose bytes a process of this user has already uses that file, its *twin*.

A topic only narrows the search. What makes a file a twin is that it is sealed, and compares equal. A draft is
listed under the topic's mutex, and only if it has found no twin. So of several that end together, one stays.
A draft that has most pages of another file becomes an overlay on that, and overlays merge in turn.
"""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from mmap import PAGESIZE

from onecopy._os import procfs, vectored_io
from onecopy._os.syscall_errors import growth_error
from onecopy._shm import overlay
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import BackingFile
from onecopy._shm.comparison import BLOCK, BlockReader, Comparison, differing_runs, total
from onecopy._shm.segment import Draft, Segment, segment_of, segment_on_twin
from onecopy._thresholds import MERGED, UNCHECKED_GROWTH
from onecopy._util.range_set import Range, RangeSet
from onecopy.errors import NoRoomError

_MOST_CANDIDATES = 16  # for one draft
_LEAST_LIKENESS, _MOST_COMPARED = 0.4, 2  # for the candidates of one search that are compared in full
_MOST_MISSES = 8  # blocks in a row that differ, after which a file is no longer followed
_UNCHECKED = 16 << 20  # the growth that is granted at a time while a file is followed
_PATIENCE = 0.25  # seconds for the mutex, which its owner needs for a millisecond or two
_HASH_SEED = f"{hash('onecopy') % 2**32:08x}-"  # in a file's name, after its topic


class MergingDraft:
    """A draft that becomes a segment on a twin if there is one.

    While its bytes equal those of a candidate, it *follows* that file, and leaves holes in its own. So a
    latecomer needs no room for a copy. A `Sink` asks it what to write.
    """

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._draft = Draft(topic + _HASH_SEED)
        self.fd = self._draft.fd
        self._own = RangeSet()  # the bytes that are in the draft's file. The others are the followed file's
        self._size = self._own_size = self._expected = 0
        self._allowed = UNCHECKED_GROWTH  # the size up to which its own bytes have been found to fit
        self._candidates: dict[str, BackingFile] = {}  # by name
        self._misses: dict[str, int] = {}  # for the candidates that are still worth following
        self._followed: BackingFile | None = None
        self._next_search = 0
        self._reader = BlockReader()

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

    def _search(self, skipped: set[str]) -> list[str]:
        """Open more files of the topic, and return their names. A failure costs only the merge."""
        found: list[str] = []
        with suppress(OSError):
            for backing in selection.for_new_files().find(self._topic, is_optional=True):
                if len(skipped) + len(found) == _MOST_CANDIDATES:
                    backing.close()
                    break
                if backing.name not in skipped and os.fstat(backing.fd).st_size >= MERGED:
                    self._candidates[backing.name] = backing
                    found.append(backing.name)
                else:
                    backing.close()
        return found

    def _may_have_twin(self) -> bool:
        with suppress(OSError):
            for backing in selection.for_new_files().find(self._topic, is_optional=True):
                backing.close()
                return True
        return False

    def allow_growth(self, size: int, needed: int, expected: int) -> int:
        """As `Draft.allow_growth`. While there is a file to follow, only what is written is checked."""
        self._expected = max(needed, expected)
        if size >= self._next_search and self._followed is None:
            self._next_search = 4 * max(size, UNCHECKED_GROWTH)  # another rank may have finished by then
            self._close_candidates()
            self._misses = dict.fromkeys(self._search(set()), 0)
        if self._misses:
            return needed + _UNCHECKED
        holes = size - min(self._own_size, size)
        self._allowed = self._draft.allow_growth(size - holes, needed - holes, expected)
        return self._allowed + holes

    def runs_to_write(self, position: int, data: memoryview) -> Iterator[Range]:
        """The ranges of the file that must get their part of `data`, which belongs at `position`."""
        start, end = position, position + len(data)
        self._size = max(self._size, end)
        while start < end and self._misses and not self._own.present(start, end):
            stop = min(start - start % PAGESIZE + BLOCK, end)
            for run in self._unlike(start, data[start - position : stop - position]):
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
            runs = differing_runs(start, data, self._reader.read(self._candidates[name].fd, start, end))
            if len(data) > PAGESIZE and 2 * total(runs) < len(data):
                self._follow(name)
            elif len(data) > PAGESIZE:
                self._misses[name] += 1
                if self._misses[name] == _MOST_MISSES:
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
        needed = self._own_size + total(self._own.missing(start, end))
        if needed > self._allowed:
            self._allowed = self._draft.allow_growth(self._own_size, needed, self._expected)
        self._own_size = needed
        self._own.add(start, end)

    def make_own(self, start: int, end: int, is_new: bool) -> None:
        """Have these bytes in the draft's file, to be mapped. `is_new` says that they are still to come."""
        if is_new:
            self._size = max(self._size, end)
            self._add_own(start, end)
        for low, high in self._own.missing(start, end):
            assert self._followed is not None
            self._copy(self._followed.fd, low, high, low)

    def _copy(self, fd: int, start: int, end: int, position: int) -> None:
        """Write a range of another file at this position."""
        for at in range(start, end, BLOCK):
            block = self._reader.read(fd, at, min(at + BLOCK, end))
            assert block is not None
            self._write(position + at - start, block.ctypes.data, len(block))

    def _write(self, position: int, address: int, size: int) -> None:
        self._add_own(position, position + size)
        self._size = max(self._size, position + size)
        try:
            vectored_io.write(self.fd, position, [address, size])
        except OSError as error:
            raise growth_error("shared memory", position + size, error.errno, self.fd) from None

    def finish(self, orders: bytes = b"") -> Segment:
        """The segment: on a twin, as an overlay, or else on the draft's own file.

        `orders` has the edges of the ranges that hold only a set's order. A twin from a process with another
        hash seed may differ in those.
        """
        if self._size < MERGED:
            return self._draft.seal()
        comparison, compared = Comparison(self.fd, self._size, orders), set()
        if self._followed is not None:
            compared.add(self._followed.name)
            if segment := self._merge_with(self._followed, comparison):
                return segment
            self.make_own(0, self._size, is_new=False)
        while True:
            self._close_candidates()
            with _briefly_locked(self._topic):
                if not (found := self._search(compared)):
                    return self._draft.seal()
            compared.update(found)
            likeness = {name: comparison.likeness(self._candidates[name].fd) for name in found}
            alike = [name for name in found if likeness[name] >= _LEAST_LIKENESS]
            for name in sorted(alike, key=likeness.__getitem__, reverse=True)[:_MOST_COMPARED]:
                if segment := self._merge_with(self._candidates[name], comparison):
                    return segment

    def _merge_with(self, other: BackingFile, comparison: Comparison) -> Segment | None:
        may_reorder = _HASH_SEED not in other.name
        runs = comparison.runs_apart(other.fd, self._own.present(0, self._size), may_reorder)
        if runs is None or (runs and self._topic.startswith(overlay.TOPIC)):
            return None
        for run in runs:
            self.make_own(*run, is_new=False)
        del self._candidates[other.name]
        try:
            segment = self._overlay_on(other, runs) if runs else segment_on_twin(other)
        except (NoRoomError, OSError):
            if other is self._followed:
                raise
            return None  # the draft is whole, and needs no more room
        self.close()
        return segment

    def _overlay_on(self, other: BackingFile, runs: list[Range]) -> Segment:
        trailer = overlay.Overlay(other.name, self._size, runs).trailer()
        base = segment_of(other)  # the overlay's segment finds it open
        with closing(MergingDraft(f"{overlay.TOPIC}{zlib.crc32(trailer):08x}-")) as pages:
            for start, end in runs:
                pages._copy(self.fd, start, end, pages._size)
            pages._write(pages._size, vectored_io.address_of(trailer), len(trailer))
            segment = pages.finish()
        del base
        return segment


def check_room(growths: dict[MergingDraft, int]) -> None:
    """Raise now if the drafts cannot all grow by so many bytes, and not when some have filled the memory."""

    def check(drafts: list[MergingDraft]) -> None:
        if (growth := sum(growths[each] for each in drafts)) > UNCHECKED_GROWTH:
            size = sum(each._own_size for each in growths)
            drafts[0]._draft.allow_growth(size, size + growth, 0)

    with suppress(NoRoomError):
        check(list(growths))
        return
    check([each for each in growths if not each._may_have_twin()])  # only now is a search worth its time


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
