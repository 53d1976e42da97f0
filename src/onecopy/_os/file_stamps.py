"""File stamps and versions, which tell whether a file has changed.

A stamp is a few `stat` fields, and misses most writes through a shared mapping. Local disks date such a write
only if it faults, network file systems when it is written back, and tmpfs maybe never. A version covers these
too. Take `version_of` each file, call `prepare_to_read`, and read. What was read is current for as long as
`version_of` gives the same, in any process.
"""

import ctypes
import errno
import fcntl
import io
import os
import stat
import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from onecopy._util.digests import sha256

CLOCK_TICK_NS = 20_000_000  # the kernel dates files by a coarse clock

_FS_IOC_FIEMAP = 0xC020660B
_FIEMAP_SYNC = struct.pack("=QQIIII", 0, 1, 1, 0, 0, 0)  # one byte's range, FIEMAP_FLAG_SYNC, no extents
# The statfs types whose files may lie in memory, where a sync succeeds and does nothing.
_MAYBE_IN_MEMORY = {
    0x01021994,  # tmpfs
    0x858458F6,  # ramfs
    0x958458F6,  # hugetlbfs
    0x794C7630,  # overlay
    0x61756673,  # aufs
}
_BLOCK_SIZE = 1 << 18
_libc = ctypes.CDLL(None)


class FileStamp(NamedTuple):
    """A file's identity, size and times, which are in nanoseconds."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int  # the ctime. Unlike `modified`, no copying tool can set it back


class FileVersion(NamedTuple):
    """A file's stamp, and a digest of its bytes if its file system can change them under the same stamp."""

    stamp: FileStamp
    digest: str | None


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


def version_of(path: str, most_read: float = float("inf")) -> FileVersion | None:
    """The version of a regular file, or None for anything else.

    It reads all of a file that is in memory, unless that has over `most_read` bytes.
    """
    if (stamp := stamp_of(path)) is None:
        return None
    with suppress(FileNotFoundError, PermissionError), io.FileIO(path) as file:
        is_dated = _write_back(file.fileno()) or stamp.size > most_read
        return FileVersion(stamp_from(os.fstat(file.fileno())), None if is_dated else _digest(file))
    return FileVersion(stamp, None)


def prepare_to_read(versions: Mapping[str, FileVersion | None]) -> None:
    """Make sure that any further write to these paths gives another version.

    The wait comes first, because a page that was dirtied during it would stay writable under the same date.
    """
    found = {path: version for path, version in versions.items() if version is not None}
    let_settle(version.stamp for version in found.values())
    for path in found:
        with suppress(FileNotFoundError, PermissionError), io.FileIO(path) as file:
            _write_back(file.fileno())


def _write_back(fd: int) -> bool:
    """Write out a file's dirty pages, which write-protects them in every mapping. False if that is in doubt.

    FIEMAP comes first, because only a file on a disk has extents, and an overlay passes the request on to the
    layer that has the file. Unlike fdatasync, it does not flush the drive, and volatile overlays obey it.
    """
    with suppress(OSError):
        fcntl.ioctl(fd, _FS_IOC_FIEMAP, bytearray(_FIEMAP_SYNC))
        return True
    statfs = (ctypes.c_ulong * 32)()  # room for the struct, whose first field is the type
    if _libc.fstatfs(fd, statfs) or statfs[0] in _MAYBE_IN_MEMORY:
        return False
    try:
        os.fdatasync(fd)
    except OSError as error:
        return error.errno in (errno.EINVAL, errno.EROFS)  # a read-only image, such as squashfs
    return True


def _digest(file: io.FileIO) -> str:
    digest = sha256()
    while block := file.read(_BLOCK_SIZE):
        digest.update(block)
    return str(digest.hexdigest())
