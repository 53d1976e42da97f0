"""Tells whether the files and folders that a request names are still the same, without reading them."""

import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from onecopy._sources import folders

_CLOCK_TICK_NS = 20_000_000  # the kernel dates files by a coarse clock


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int
    changed: int  # which, unlike `modified`, no copying tool can set back


class Stamps(NamedTuple):
    """What some paths led to at one time."""

    files: dict[str, Stamp]
    folders: dict[str, folders.FolderStamp]
    view: folders.View
    taken: int

    def other_folder(self, later: "Stamps") -> str | None:
        """A path that leads to another folder in `later`, which may be another process's.

        A folder that was made in between, as for a run's output, does not count. One that is older was hidden
        from the first process.
        """
        for path, stamp in self.folders.items():
            if path not in later.folders or not stamp.is_same(later.folders[path]):
                return path
        for path, stamp in later.folders.items():
            if path not in self.folders and stamp.changed < self.taken - _CLOCK_TICK_NS:
                return path
        return None


def _status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp_of(file: str) -> Stamp | None:
    """None for anything but a regular file."""
    status = _status_of(file)
    return _stamp(status) if status is not None and stat.S_ISREG(status.st_mode) else None


def stamps_of(paths: Iterable[str]) -> Stamps:
    taken, files, found_folders = time.time_ns(), {}, {}
    for path in paths:
        if (status := _status_of(path)) is None:
            continue
        if stat.S_ISREG(status.st_mode):
            files[path] = _stamp(status)
        elif stat.S_ISDIR(status.st_mode):
            found_folders[path] = status
    return Stamps(files, *folders.stamps_of(found_folders), taken)


def let_settle(stamps: Iterable[Stamp]) -> None:
    """Wait until any further write to these files would get a later date."""
    age = time.time_ns() - max((stamp.changed for stamp in stamps), default=0)
    if 0 <= age < _CLOCK_TICK_NS:
        time.sleep((_CLOCK_TICK_NS - age) / 1e9)
