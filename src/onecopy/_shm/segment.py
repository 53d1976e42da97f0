"""A segment: one block of shared memory, as one process holds it."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from onecopy._shm import receipts
from onecopy._shm.array_mappings import MappingPool
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import BackingFile, new_label, writable_size
from onecopy._shm.dirty_pages import whole_pages
from onecopy._shm.memory_map import MemoryMap
from onecopy._shm.overlay import overlay_in
from onecopy.errors import LostError

_ALIAS = "twin:"  # starts the name of a segment that lies on another's file, whose name follows a random part
_open: "weakref.WeakValueDictionary[str, Segment]" = weakref.WeakValueDictionary()


class Segment:
    """One block of shared memory in this process: its backing file, and a read-only mapping of all of it."""

    def __init__(self, backing: BackingFile, creator_pid: int | None = None, name: str = "") -> None:
        self.fd = backing.fd
        self.name = name or backing.name
        self.creator_pid = creator_pid  # known only in the process that built it, and in its forks
        self.keep_alive = receipts.KeepAlive(backing)
        weakref.finalize(self, self.keep_alive.release).atexit = False
        backing.advertise()
        self.companions: list[Segment] = []  # kept open with this one, in new children too
        self._overlay = overlay_in(self.fd, backing.name)
        if self._overlay is None:
            self.size = writable_size(self.name) or os.fstat(self.fd).st_size
        else:
            self.size, self._base = self._overlay.size, _base_named(self._overlay.base)
            self.keep_alive.needed = self._base
            self.companions.append(self._base)
        self.buffer = self.map(0, self.size)
        self._shared: Callable[[], MemoryMap | None] = lambda: None
        self._mapping_pool: MappingPool | None = None
        self.nodes: object = None  # the PointerTable of this segment's nodes that are in use
        self.holder_mappings: weakref.WeakSet[MemoryMap] = weakref.WeakSet()  # of arrays outside records
        _open[self.name] = self

    def map(self, start: int, end: int, is_writable: bool = False, is_sparse: bool = False) -> MemoryMap:
        """A private mapping from the page at `start` on. A sparse one is writable only where it is told."""
        owner = self if is_writable else None
        if self._overlay is None:
            return MemoryMap(self.fd, start, end - start, owner, sparse=is_sparse)
        mapping = MemoryMap(self._base.fd, start, end - start, owner, sparse=is_sparse)
        for low, high, at in self._overlay.within(start, end):
            mapping.replace(low - start, high - start, self.fd, at, is_writable and not is_sparse)
        return mapping

    def read(self, start: int, size: int) -> bytes:
        """A copy of some bytes. A user's file may have been cut short, which a mapping would not survive."""
        if self._overlay is None:
            return os.pread(self.fd, size, start)
        return bytes(memoryview(self.buffer)[start : start + size])

    def private(self, start: int, end: int) -> MemoryMap:
        """A fresh writable mapping of the pages around these bytes. Nothing else sees its writes."""
        return self.map(*whole_pages(start, end, self.size), is_writable=True)

    def shared(self, populate: bool = False) -> MemoryMap:
        """This process's one mapping of a writable segment. Every process sees its writes."""
        if (mapping := self._shared()) is None:
            mapping = MemoryMap(self.fd, 0, self.size, self, shared=True, populate=populate)
            self._shared = weakref.ref(mapping)
        return mapping

    def claim_private(self, start: int, end: int) -> MemoryMap:
        """A private mapping in which no other array covers this range. Arrays may get the same mapping."""
        if self._mapping_pool is None:
            self._mapping_pool = MappingPool()
        return self._mapping_pool.claim(self, start, end)


def _base_named(name: str) -> Segment:
    """The base of an overlay, which every holder of the overlay holds too."""
    if segment := already_open(name):
        return segment
    backend = selection.for_name(name)
    if (backing := backend.search(name) or backend.open(name, 0, -1)) is None:
        raise LostError("This shared data is gone: the processes that held the rest of it have exited.")
    return segment_of(backing)


class Draft:
    """A segment that is still being written, through `fd`."""

    def __init__(self, topic: str) -> None:
        self.backing = selection.for_new_files().create(new_label(topic))
        self.fd = self.backing.fd
        self.is_sealed = False

    def allow_growth(self, size: int, needed: int, expected: int) -> int:
        """Raises if memory is too short for `needed` bytes, or returns the size at which to ask again."""
        from onecopy._os import memory_limits

        return memory_limits.growth_check_for(self.fd)(size, needed, expected)

    def seal(self) -> Segment:
        self.backing.seal()
        self.is_sealed = True
        return Segment(self.backing, os.getpid())


@contextmanager
def draft(topic: str = "") -> Iterator[Draft]:
    """Give a draft, and free it unless it was sealed, even if a traceback still refers to it."""
    started = Draft(topic)
    try:
        yield started
    finally:
        if not started.is_sealed:
            started.backing.close()


def segment_of(backing: BackingFile, name: str = "") -> Segment:
    """This process's one Segment of that name, or the file's. It takes `backing` over, or closes it."""
    if segment := _open.get(name or backing.name):
        backing.close()
        return segment
    return Segment(backing, name=name)


def segment_on_twin(twin: BackingFile) -> Segment:
    """A new segment on a file that has one already. Its own name keeps their nodes and edits apart."""
    return Segment(twin, os.getpid(), f"{_ALIAS}{os.urandom(8).hex()}:{twin.name}")


def file_name(name: str) -> str:
    """The name of the backing file of the segment with this name."""
    return name.split(":", 2)[2] if name.startswith(_ALIAS) else name


def find(topic: str) -> Iterator[Segment]:
    """The segments that were drafted with this topic, and that some process of this user still holds."""
    return map(segment_of, selection.for_new_files().find(topic))


def any_open() -> bool:
    return bool(_open)


def open_names() -> set[str]:
    return set(_open)


def already_open(name: str) -> Segment | None:
    return _open.get(name)


def reach(name: str, pid: int, fd: int) -> Segment | None:
    """Open the segment that process `pid` had as `fd`, through that process or any other that has it."""
    if segment := already_open(name):
        return segment
    backend = selection.for_name(file := file_name(name))
    backing = backend.open(file, pid, fd) or backend.search(file)
    with suppress(LostError):
        return None if backing is None else segment_of(backing, name)
    return None
