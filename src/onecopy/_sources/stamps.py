"""Tells whether a file has changed, without reading it."""

import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

_CLOCK_TICK_NS = 20_000_000  # the kernel dates files by a coarse clock


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int
    changed: int  # which, unlike `modified`, no copying tool can set back


def stamp_of(file: str) -> Stamp | None:
    """None for anything but a regular file."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamps_of(paths: Iterable[str]) -> dict[str, Stamp]:
    return {path: stamp for path in paths if (stamp := stamp_of(path)) is not None}


def let_settle(stamps: Iterable[Stamp]) -> None:
    """Wait until any further write to these files would get a later date."""
    age = time.time_ns() - max((stamp.changed for stamp in stamps), default=0)
    if 0 <= age < _CLOCK_TICK_NS:
        time.sleep((_CLOCK_TICK_NS - age) / 1e9)
