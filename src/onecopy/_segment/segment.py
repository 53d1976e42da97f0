"""A segment: one sealed block of shared memory, as one process holds it."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onecopy._segment import linux, pins
from onecopy._segment.mapping import Mapping
from onecopy._segment.pages import whole_pages

NAME_PREFIX = "onecopy-"

_open: "weakref.WeakValueDictionary[str, Segment]" = weakref.WeakValueDictionary()


class Segment:
    """Owns a descriptor and a read-only mapping. `name` is random, and the same in every process."""

    def __init__(self, fd: int, name: str, maker: int | None = None) -> None:
        self.fd = fd
        self.name = name
        self.maker = maker  # the process that built it, if that is this one or its parent by fork
        self.pin = pins.Pin(fd, name)
        weakref.finalize(self, self.pin.release).atexit = False
        self.size = os.fstat(fd).st_size
        self.buffer = Mapping(fd, 0, self.size)
        self._lender: Callable[[], Mapping | None] = lambda: None
        self.nodes: object = None  # the codec's table of this segment's nodes that are in use
        _open[name] = self

    def private(self, start: int, end: int) -> Mapping:
        """A fresh writable mapping of the pages around these bytes. Nothing else sees its writes."""
        start, end = whole_pages(start, end, self.size)
        return Mapping(self.fd, start, end - start, self)

    def untouched(self, start: int, end: int) -> Mapping:
        """A private mapping in which nothing else has these bytes. Different arrays get the same one."""
        lender = self._lender()
        if lender is None or lender.is_spent:
            lender = self.private(0, self.size)
            self._lender = weakref.ref(lender)
        return lender if lender.lend(start, end) else self.private(start, end)


class Draft:
    """A segment that is still being written, through `fd`."""

    def __init__(self) -> None:
        self.name = NAME_PREFIX + os.urandom(16).hex()
        self.fd = linux.create(self.name)

    def seal(self) -> Segment:
        linux.seal(self.fd)
        fd, self.fd = self.fd, -1
        return Segment(fd, self.name, os.getpid())


@contextmanager
def draft() -> Iterator[Draft]:
    """Give a draft, and free it unless it was sealed, even if a traceback still refers to it."""
    started = Draft()
    try:
        yield started
    finally:
        if started.fd >= 0:
            os.close(started.fd)


def any_open() -> bool:
    return bool(_open)


def already_open(name: str) -> Segment | None:
    return _open.get(name)
