"""Live segments, which every holder writes to."""

import errno
import mmap
import os

from onecopy._os.descriptors import Descriptor
from onecopy._os.syscall_errors import check_descriptors, growth_error
from onecopy._shm.backends.base import writable_topic
from onecopy._shm.segment import Segment, draft
from onecopy._thresholds import UNCHECKED_GROWTH
from onecopy.errors import LostError


def create(size: int, taken: int, topic: str = "", start: bytes = b"") -> Segment:
    """`size` bytes are mapped, and the first `taken` are allocated now. Nobody finds it half made."""
    with draft(topic + writable_topic(size)) as started:
        try:
            done = 0
            while done < taken:  # in steps, because other processes may be taking memory too
                allowed = started.allow_growth(done, taken, taken) if taken >= UNCHECKED_GROWTH else taken
                step = min(max(allowed - taken, UNCHECKED_GROWTH), taken - done)
                if not done:
                    os.ftruncate(started.fd, size)
                allocate(started.fd, done, step)
                done += step
            os.pwrite(started.fd, start, 0)
        except (OSError, OverflowError) as error:
            code = getattr(error, "errno", errno.ENOMEM)
            raise growth_error("shared memory", size, code, started.fd) from None
        return started.seal()


def allocate(fd: int, start: int, size: int) -> None:
    """Give these bytes their pages. Touching a hole through a mapping is a bus error if there is no room."""
    first, end = start - start % mmap.PAGESIZE, start + size
    os.posix_fallocate(fd, first, min(end + -end % mmap.PAGESIZE, os.fstat(fd).st_size) - first)


def lock_file(segment: Segment) -> Descriptor:
    try:
        return segment.keep_alive.backing.lock_file()
    except OSError as error:
        check_descriptors(error)
        raise LostError(
            f"This shared memory cannot be locked ({error.strerror}): its file was removed, or /proc is gone."
        ) from None
