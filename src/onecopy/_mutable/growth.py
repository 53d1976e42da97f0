"""Decides whether a ring or a cache may grow. All writers draw on one allowance, in its segment."""

import os
import sys
from collections.abc import Callable

from onecopy._os import memory_limits
from onecopy._os.memory_limits import Headroom
from onecopy._util.messages import size_text
from onecopy.errors import NoRoomError

SIZE = 16  # in the segment

_ALLOWANCE, _CEILING = 0, 1
_STOPPED = -1
_LONGEST_STEP = 16 << 20


def _reserve_for_job(left: Headroom) -> int:
    """What a cache leaves free: workers come and go, and validation needs more than training."""
    return max(left.limit // 10, min(left.limit // 4, 1 << 30))


def _reserve_for_writers(left: Headroom) -> int:
    return min(left.limit // 16, 256 << 20)


class GrowthLimit:
    """Its methods need the writers' lock."""

    def __init__(self, words: memoryview, fd: int) -> None:
        # The bytes that may be written before anyone looks again, and the size that the last look allowed.
        self._words = words.cast("q")
        self._fd = fd

    def _spare(self, reserve: Callable[[Headroom], int], held: int) -> list[tuple[int, Headroom]]:
        """What may be taken under each limit on memory.

        Something small is not what fills the machine, so nothing has to leave more free than its own size.
        """
        headrooms = memory_limits.headrooms() if memory_limits.takes_memory(self._fd) else ()
        return [(left.free - max(memory_limits.MARGIN, min(reserve(left), held)), left) for left in headrooms]

    def _draw(self, size: int, spare: list[tuple[int, Headroom]]) -> Headroom | None:
        """Start a new allowance with `size` bytes, or return the room that they do not fit in."""
        least, tightest = min(spare, default=(sys.maxsize, None))
        if least < size:
            return tightest
        self._words[_ALLOWANCE] = min(memory_limits.step_within(least - size), _LONGEST_STEP)
        return None

    def _is_allowed(self, size: int) -> bool:
        if self._words[_ALLOWANCE] < size:
            return False
        self._words[_ALLOWANCE] -= size
        return True

    def require(self, size: int) -> None:
        """For data that must not be dropped. Raises before the kernel would have to kill something."""
        if self._is_allowed(size):
            return
        held = 512 * os.fstat(self._fd).st_blocks
        # A full ring frees as much as it takes, so it may still be below what the last look allowed.
        self._words[_ALLOWANCE] = max(self._words[_CEILING] - held, 0)
        if self._is_allowed(size):
            return
        if left := self._draw(size, self._spare(_reserve_for_writers, held)):
            raise NoRoomError(
                f"The ring cannot take {size_text(size)} more: only {size_text(left.free)} is free "
                f"{left.where}. It keeps the records that it has. Lower its capacity or max_bytes, raise the "
                "limit, or set ONECOPY_DIR to keep it on a disk."
            )
        self._words[_CEILING] = held + size + self._words[_ALLOWANCE]

    @property
    def has_stopped(self) -> bool:
        return self._words[_ALLOWANCE] == _STOPPED

    def request(self, size: int, held: int) -> None:
        """For a cache of `held` bytes. Raises early enough to leave the job room."""
        if self._is_allowed(size):
            return
        spare = self._spare(_reserve_for_job, held)
        if disk := memory_limits.disk_headroom(self._fd):
            spare.append((disk.free - min(_reserve_for_job(disk), held), disk))
        if left := self._draw(size, spare):
            raise NoRoomError(
                f"Only {size_text(left.free)} is free {left.where}, and the job may need that. "
                "Lower max_bytes, or make more room."
            )

    def stop(self) -> bool:
        """Returns whether it was growing. If it went on later, it would fill the job's troughs."""
        was_growing, self._words[_ALLOWANCE] = not self.has_stopped, _STOPPED
        return was_growing
