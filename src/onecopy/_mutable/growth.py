"""Decides whether a ring or a cache may grow.

Measuring free memory is slow, so all writers draw on one allowance of bytes, which lies in the segment.
Memory is measured again when that is spent.
"""

import os
import sys
from collections.abc import Callable

from onecopy._os import memory_limits
from onecopy._os.memory_limits import Headroom
from onecopy._util.messages import size_text
from onecopy.errors import NoRoomError

SIZE = 16  # of a GrowthLimit's two words in the segment

# The indices of the words.
_ALLOWANCE = 0  # the bytes that may be written before memory is measured again, or _STOPPED
_CEILING = 1  # the file size that the last measurement allowed
_STOPPED = -1
_LONGEST_STEP = 16 << 20


def _reserve_for_job(headroom: Headroom) -> int:
    """The memory that a cache leaves free: workers come and go, and validation needs more than training."""
    return max(headroom.limit // 10, min(headroom.limit // 4, 1 << 30))


def _reserve_for_writers(headroom: Headroom) -> int:
    """The memory that a ring leaves free, for the processes that write to it."""
    return min(headroom.limit // 16, 256 << 20)


class GrowthLimit:
    """The allowance of one ring or cache. Its methods need the writers' lock."""

    def __init__(self, words: memoryview, fd: int) -> None:
        self._words = words.cast("q")
        self._fd = fd

    def _available(self, reserve: Callable[[Headroom], int], used: int) -> list[tuple[int, Headroom]]:
        """The bytes that may be taken under each limit on memory, each with that limit's headroom.

        Something small is not what fills the machine, so the reserve is never more than the `used` bytes.
        """
        headrooms = memory_limits.headrooms() if memory_limits.takes_memory(self._fd) else ()
        return [
            (headroom.free - max(memory_limits.MARGIN, min(reserve(headroom), used)), headroom)
            for headroom in headrooms
        ]

    def _renew_allowance(self, size: int, available: list[tuple[int, Headroom]]) -> Headroom | None:
        """Take `size` bytes and start a new allowance. If they do not fit, return the tightest headroom."""
        least, tightest = min(available, default=(sys.maxsize, None))
        if least < size:
            return tightest
        self._words[_ALLOWANCE] = min(memory_limits.step_within(least - size), _LONGEST_STEP)
        return None

    def _spend(self, size: int) -> bool:
        """Take `size` bytes from the allowance, and return whether it had them."""
        if self._words[_ALLOWANCE] < size:
            return False
        self._words[_ALLOWANCE] -= size
        return True

    def require(self, size: int) -> None:
        """Allow a ring `size` more bytes.

        A ring must not drop data, so this raises only just before the kernel would have to kill something.
        """
        if self._spend(size):
            return
        used = 512 * os.fstat(self._fd).st_blocks
        # A full ring frees as much as it takes, so it may still be below the ceiling.
        self._words[_ALLOWANCE] = max(self._words[_CEILING] - used, 0)
        if self._spend(size):
            return
        if headroom := self._renew_allowance(size, self._available(_reserve_for_writers, used)):
            raise NoRoomError(
                f"The ring cannot take {size_text(size)} more: only {size_text(headroom.free)} is free "
                f"{headroom.where}. It keeps the records that it has. Lower its capacity or max_bytes, "
                "raise the limit, or set ONECOPY_DIR to keep it on a disk."
            )
        self._words[_CEILING] = used + size + self._words[_ALLOWANCE]

    @property
    def has_stopped(self) -> bool:
        return self._words[_ALLOWANCE] == _STOPPED

    def request(self, size: int, used: int) -> None:
        """Allow a cache of `used` bytes `size` more. This raises early, to leave memory for the job."""
        if self._spend(size):
            return
        available = self._available(_reserve_for_job, used)
        if disk := memory_limits.disk_headroom(self._fd):
            available.append((disk.free - min(_reserve_for_job(disk), used), disk))
        if headroom := self._renew_allowance(size, available):
            raise NoRoomError(
                f"Only {size_text(headroom.free)} is free {headroom.where}, and the job may need that. "
                "Lower max_bytes, or make more room."
            )

    def stop(self) -> bool:
        """Stop growth for good, and return whether it was still growing.

        A cache that went on later would take the memory that the job frees between its peaks.
        """
        was_growing = not self.has_stopped
        self._words[_ALLOWANCE] = _STOPPED
        return was_growing
