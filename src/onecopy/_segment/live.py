"""Live segments, which every holder writes to."""

import errno
import mmap
import os

from onecopy._errors import LostError
from onecopy._segment.hold import File, live_topic
from onecopy._segment.refusals import check_descriptors, growth_refusal
from onecopy._segment.segment import Segment, draft

_UNCHECKED = 1 << 20  # less than the interpreter itself allocates without asking


def create(size: int, taken: int, topic: str = "", start: bytes = b"") -> Segment:
    """`size` bytes are mapped, and the first `taken` are allocated now. Nobody finds it half made."""
    with draft(topic + live_topic(size)) as started:
        try:
            done = 0
            while done < taken:  # in steps, because other processes may be taking memory too
                allowed = started.allow_growth(done, taken, taken) if taken >= _UNCHECKED else taken
                step = min(max(allowed - taken, _UNCHECKED), taken - done)
                if not done:
                    os.ftruncate(started.fd, size)
                allocate(started.fd, done, step)
                done += step
            os.pwrite(started.fd, start, 0)
        except (OSError, OverflowError) as error:
            code = getattr(error, "errno", errno.ENOMEM)
            raise growth_refusal("shared memory", size, code, started.fd) from None
        return started.seal()


def allocate(fd: int, start: int, size: int) -> None:
    """Give these bytes their pages. Touching a hole through a mapping is a bus error if there is no room."""
    first, end = start - start % mmap.PAGESIZE, start + size
    os.posix_fallocate(fd, first, min(end + -end % mmap.PAGESIZE, os.fstat(fd).st_size) - first)


def lock_file(segment: Segment) -> File:
    try:
        return segment.pin.hold.lock_file()
    except OSError as error:
        check_descriptors(error)
        raise LostError(
            f"This shared memory cannot be locked ({error.strerror}): its file was removed, or /proc is gone."
        ) from None
