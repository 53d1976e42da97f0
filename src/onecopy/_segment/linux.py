"""What /proc says about processes, descriptors and mappings. Each function copes with its absence."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onecopy._segment.hold import check_descriptors

# Bits 63 and 62 of an entry, with bit 61 (a page of the file) clear.
_PAGEMAP_PRESENT, _PAGEMAP_SWAPPED = 4, 2
_PAGES_PER_READ = 1 << 16


class Region(NamedTuple):
    start: int
    end: int
    path: str


def reopen(pid: int, fd: int, is_it: Callable[[int], bool], writable: bool = False) -> int | None:
    """Open descriptor `fd` of process `pid`, if `is_it` accepts a descriptor that only names its file."""
    try:
        # The number may have been reused for a user's file or a pipe, so look before opening.
        anchor = os.open(f"/proc/{pid}/fd/{fd}", getattr(os, "O_PATH", 0))
        try:
            flags = os.O_RDWR if writable else os.O_RDONLY
            return os.open(f"/proc/self/fd/{anchor}", flags) if is_it(anchor) else None
        finally:
            os.close(anchor)
    except OSError as error:
        check_descriptors(error)
        return None


def descriptors_of(pid: int) -> Iterator[tuple[int, str]]:
    """Each with the name of its file."""
    try:
        entries = os.listdir(f"/proc/{pid}/fd")
    except OSError as error:
        check_descriptors(error)
        return
    for entry in entries:
        try:
            link = os.readlink(f"/proc/{pid}/fd/{entry}")
        except OSError:
            continue
        yield int(entry), link


def own_processes() -> Iterator[int]:
    """This user's, the nearest in number first: the ranks of one job start together."""
    own, user = os.getpid(), os.geteuid()
    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), key=lambda pid: abs(pid - own)):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid != user and pid != own:
                continue
        yield pid


def file_regions() -> list[Region] | None:
    """This process's address ranges that lie on a file or on shared memory, in order."""
    if not os.path.exists("/proc/self/maps"):
        return None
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
