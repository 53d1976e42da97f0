"""File stamps: the `stat` fields that tell whether a file has changed, without reading it."""

import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

CLOCK_TICK_NS = 20_000_000  # the kernel dates files by a coarse clock


class FileStamp(NamedTuple):
    """A file's identity, size and times, which are in nanoseconds."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int  # the ctime. Unlike `modified`, no copying tool can set it back


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def stamp_from(status: os.stat_result) -> FileStamp:
    return FileStamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp_of(file: str) -> FileStamp | None:
    """The stamp of a regular file, or None for anything else."""
    status = status_of(file)
    return stamp_from(status) if status is not None and stat.S_ISREG(status.st_mode) else None


def let_settle(stamps: Iterable[FileStamp]) -> None:
    """Wait until any further write to these files would get a later date."""
    age = time.time_ns() - max((stamp.changed for stamp in stamps), default=0)
    if 0 <= age < CLOCK_TICK_NS:
        time.sleep((CLOCK_TICK_NS - age) / 1e9)
