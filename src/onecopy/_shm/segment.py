"""A segment: one sealed block of shared memory, as one process holds it."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onecopy._shm import receipts
from onecopy._shm.array_mappings import MappingPool
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import BackingFile, new_label, writable_size
from onecopy._shm.dirty_pages import whole_pages
from onecopy._shm.memory_map import MemoryMap

_open: "weakref.WeakValueDictionary[str, Segment]" = weakref.WeakValueDictionary()


class Segment:
    """Owns a hold on a file, and a read-only mapping of it."""

    def __init__(self, hold: BackingFile, maker: int | None = None) -> None:
        self.fd = hold.fd
        self.name = hold.name
        self.maker = maker  # the process that built it, if that is this one or its parent by fork
        self.keep_alive = receipts.KeepAlive(hold)
        weakref.finalize(self, self.keep_alive.release).atexit = False
        hold.advertise()
        self.size = writable_size(self.name) or os.fstat(self.fd).st_size
        self.buffer = MemoryMap(self.fd, 0, self.size)
        self._shared: Callable[[], MemoryMap | None] = lambda: None
        self._lender: MappingPool | None = None
        self.nodes: object = None  # the codec's table of this segment's nodes that are in use
        self.companions: list[Segment] = []  # kept for as long as this one is, and by new children too
        _open[self.name] = self

    def private(self, start: int, end: int) -> MemoryMap:
        """A fresh writable mapping of the pages around these bytes. Nothing else sees its writes."""
        start, end = whole_pages(start, end, self.size)
        return MemoryMap(self.fd, start, end - start, self)

    def shared(self, populate: bool = False) -> MemoryMap:
        """This process's one mapping of a live segment, whose writes all see."""
        if (mapping := self._shared()) is None:
            mapping = MemoryMap(self.fd, 0, self.size, self, shared=True, populate=populate)
            self._shared = weakref.ref(mapping)
        return mapping

    def untouched(self, start: int, end: int) -> MemoryMap:
        """A private mapping in which nothing else has these bytes. Different arrays may get the same one."""
        self._lender = self._lender or MappingPool()
        return self._lender.lend(self, start, end)


class Draft:
    """A segment that is still being written, through `fd`."""

    def __init__(self, topic: str) -> None:
        self.backing = selection.for_new_files().create(new_label(topic))
        self.fd = self.backing.fd
        self.is_sealed = False

    def allow_growth(self, size: int, needed: int, expected: int) -> int:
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


def segment_of(hold: BackingFile) -> Segment:
    """A process has one Segment for each file."""
    if segment := _open.get(hold.name):
        hold.close()
        return segment
    return Segment(hold)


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
    """The segment that process `pid` had as descriptor `fd`, through it or any other holder."""
    if segment := already_open(name):
        return segment
    backend = selection.for_name(name)
    hold = backend.open(name, pid, fd) or backend.search(name)
    return None if hold is None else segment_of(hold)
