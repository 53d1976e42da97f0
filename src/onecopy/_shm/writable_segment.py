"""Creates writable segments, whose contents every process that has them can change."""

import errno
import mmap
import os

from onecopy._os.descriptors import Descriptor
from onecopy._os.syscall_errors import check_descriptors, growth_error
from onecopy._shm.backends.base import writable_suffix
from onecopy._shm.segment import Segment, draft
from onecopy._thresholds import UNCHECKED_GROWTH
from onecopy.errors import LostError


def create(size: int, allocated: int, topic: str = "", start: bytes = b"") -> Segment:
    """A writable segment of `size` bytes that begins with `start`. Nobody can find it half made.

    Only the first `allocated` bytes get their pages now.
    """
    with draft(topic + writable_suffix(size)) as started:
        try:
            done = 0
            while done < allocated:  # in steps, because other processes may be taking memory too
                allowed = allocated
                if allocated >= UNCHECKED_GROWTH:
                    allowed = started.allow_growth(done, allocated, allocated)
                step = min(max(allowed - allocated, UNCHECKED_GROWTH), allocated - done)
                if done == 0:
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
    """Reopen the file for a segment's range locks, since OFD locks belong to an open file description."""
    try:
        return segment.keep_alive.backing.lock_file()
    except OSError as error:
        check_descriptors(error)
        raise LostError(
            f"This shared memory cannot be locked ({error.strerror}): its file was removed, or /proc is gone."
        ) from None
