"""Live segments, which every holder writes to."""

import os
from contextlib import closing

from onecopy._errors import LostError, NoRoomError
from onecopy._segment import backends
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
                "Ask for less, or free some memory (or disk, with ONECOPY_DIR)."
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
