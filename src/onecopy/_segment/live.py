"""Live segments, which every holder writes to, and the locks on their bytes."""

import os
import threading
import weakref
from contextlib import closing

from onecopy._errors import LostError, NoRoomError
from onecopy._segment import backends, ranges
from onecopy._segment.channel import File
from onecopy._segment.hold import live_topic
from onecopy._segment.segment import Segment, draft
from onecopy._text import size_text


def create(size: int, taken: int, topic: str = "", start: bytes = b"") -> Segment:
    """`size` bytes are mapped, and the first `taken` are allocated now. Nobody finds it half made."""
    with draft(topic + live_topic(size)) as started:
        try:
            if taken >= 1 << 20:
                started.allow_growth(0, taken, taken)
            os.ftruncate(started.fd, size)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(started.fd, 0, taken)
            os.pwrite(started.fd, start, 0)
        except (OSError, OverflowError) as error:
            raise NoRoomError(
                f"The system refused {size_text(size)} of shared memory ({error}). "
                "Ask for less, or free some "
                "memory (or disk, with ONECOPY_DIR)."
            ) from None
        return started.seal()


def reopen(segment: Segment) -> File:
    """A description of its own, for locks."""
    hold = backends.for_name(segment.name).open(segment.name, os.getpid(), segment.fd)
    if hold is None:
        raise LostError(
            "This shared memory cannot be opened again: its file was removed, or /proc is closed."
        )
    with closing(hold):
        return File(os.dup(hold.fd))


class _Holder:
    """One thread's locks."""

    def __init__(self, segment: Segment) -> None:
        self.file: File | None = reopen(segment)
        self.depths: dict[int, int] = {}
        _holders.add(self)


class ByteLocks:
    """A lock for each byte, which excludes threads and processes, and ends with its holder."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._local = threading.local()

    def _holder(self) -> _Holder:
        holder: _Holder | None = getattr(self._local, "holder", None)
        if holder is None or holder.file is None:
            holder = self._local.holder = _Holder(self._segment)
        return holder

    def is_held(self, byte: int) -> bool:
        """By this thread."""
        return byte in self._holder().depths

    def acquire(self, byte: int, wait: bool = True) -> bool:
        holder = self._holder()
        assert holder.file is not None
        depth = holder.depths.get(byte, 0)
        try:
            if not depth and not ranges.lock(holder.file.fd, byte, 1, False, wait):
                return False
            holder.depths[byte] = depth + 1
        except BaseException:  # Ctrl-C, between getting the lock and noting it
            if not depth:
                holder.depths.pop(byte, None)
                ranges.unlock(holder.file.fd, byte)
            raise
        return True

    def release(self, byte: int) -> None:
        """Does nothing in a child that was forked while its parent held the lock."""
        holder = self._holder()
        assert holder.file is not None
        if (depth := holder.depths.pop(byte, 0)) > 1:
            holder.depths[byte] = depth - 1
        else:
            ranges.unlock(holder.file.fd, byte)


class Lock:
    __slots__ = ("_byte", "_locks")

    def __init__(self, locks: ByteLocks, byte: int) -> None:
        self._locks, self._byte = locks, byte

    def __enter__(self) -> None:
        self._locks.acquire(self._byte)

    def __exit__(self, *error: object) -> None:
        self._locks.release(self._byte)


def _after_fork() -> None:
    """A child's copy of a descriptor would keep its parent's locks after the parent's death."""
    for holder in _holders:
        holder.file = None


_holders: "weakref.WeakSet[_Holder]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
