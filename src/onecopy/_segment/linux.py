"""The Linux back end: anonymous files from `memfd_create`, found again through /proc.

Such a file has no name on any disk or in /dev/shm. The kernel frees it with its last descriptor or
mapping, however its users end.
"""

import errno
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onecopy._errors import SystemLimitError

_PAGEMAP_PRESENT, _PAGEMAP_SWAPPED = (
    4,
    2,
)  # bits 63 and 62 of an entry, with bit 61 (a page of the file) clear
_PAGES_PER_READ = 1 << 16


class Region(NamedTuple):
    start: int
    end: int
    path: str


def _refusal(error: OSError) -> SystemLimitError:
    remedy = "onecopy needs Linux with memfd_create and /proc."
    if error.errno in (errno.EMFILE, errno.ENFILE):
        remedy = "Each share() call holds a descriptor: share one list of the parts, or raise `ulimit -n`."
    return SystemLimitError(f"onecopy cannot open shared memory: {error.strerror}. {remedy}")


def create(name: str) -> int:
    try:
        return os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    except OSError as error:
        raise _refusal(error) from None


def seal(fd: int) -> None:
    """Make the contents final, for every process."""
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)


def _leads_to(link: str, name: str) -> bool:
    try:
        return os.readlink(link) == f"/memfd:{name} (deleted)"
    except OSError:
        return False


def open_from(pid: int, fd: int, name: str, flags: int = os.O_RDONLY) -> int | None:
    """Open descriptor `fd` of process `pid`, if it is still the file called `name`."""
    try:
        # The number may have been reused for a user's file or a pipe, so look before opening.
        anchor = os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH)
        try:
            link = f"/proc/self/fd/{anchor}"
            return os.open(link, flags) if _leads_to(link, name) else None
        finally:
            os.close(anchor)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise _refusal(error) from None
        return None


def descriptors_of(pid: int, name: str) -> Iterator[int]:
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            if _leads_to(f"/proc/{pid}/fd/{fd}", name):
                yield int(fd)


def open_from_anyone(name: str) -> int | None:
    """Open the file called `name` through any process of this user that holds it."""
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        with suppress(FileNotFoundError, ProcessLookupError):
            if os.stat(f"/proc/{pid}").st_uid != os.geteuid():
                continue
            for fd in descriptors_of(pid, name):
                if (opened := open_from(pid, fd, name)) is not None:
                    return opened
    return None


def file_regions() -> list[Region]:
    """This process's address ranges that lie on a file or on shared memory, in order."""
    regions = []
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, permissions, _, _, inode, *rest = line.rstrip(b"\n").split(None, 5)
            path = os.fsdecode(b"".join(rest))
            # Allocators that use huge pages get private memory that has an inode all the same.
            on_file = inode != b"0" and not path.startswith(("/anon_hugepage", "/dev/zero"))
            if on_file or permissions.endswith(b"s"):
                start, end = span.split(b"-")
                regions.append(Region(int(start, 16), int(end, 16), path))
    return regions


def copied_pages(first: int, count: int) -> np.ndarray | None:
    """For `count` pages of a private mapping, whether each was written. None where the kernel won't say."""
    copied = np.empty(count, bool)
    try:
        # Opened for each call: a descriptor inherited through fork would describe the parent.
        fd = os.open("/proc/self/pagemap", os.O_RDONLY)
        try:
            for done in range(0, count, _PAGES_PER_READ):
                part = copied[done : done + _PAGES_PER_READ]
                entries = os.pread(fd, 8 * len(part), 8 * (first // mmap.PAGESIZE + done))
                if len(entries) != 8 * len(part):
                    return None
                bits = np.frombuffer(entries, np.uint8)[7::8] >> 5
                part[:] = (bits == _PAGEMAP_PRESENT) | (bits == _PAGEMAP_SWAPPED)
        finally:
            os.close(fd)
    except OSError:
        return None
    return copied
