"""What /proc says about processes, descriptors and mappings."""

import mmap
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from onecopy._os.descriptors import Descriptor
from onecopy._os.namespaces import namespace
from onecopy._os.syscall_errors import check_descriptors

# The top three bits of a written page's pagemap entry: 63 or 62 is set, and 61 (a page of the file) is clear.
_PAGEMAP_PRESENT, _PAGEMAP_SWAPPED = 4, 2
_PAGES_PER_READ = 1 << 16
_MEMFD_START, _MEMFD_END = "/memfd:", " (deleted)"


class Region(NamedTuple):
    """An address range from /proc/self/maps, and the file that is mapped there."""

    start: int
    end: int
    path: str


def open_path_fd(pid: int, fd: int) -> Descriptor:
    """An O_PATH descriptor of the file that process `pid` has as `fd`. It names the file without opening it.

    The number may have been reused for a user's file or a pipe, so check the result before opening it.
    """
    return Descriptor(os.open(f"/proc/{pid}/fd/{fd}", os.O_PATH))


def reopen(
    path_fd: Descriptor | None, is_expected: Callable[[int], bool], writable: bool = False
) -> int | None:
    """Open the file that an O_PATH descriptor names, if `is_expected` accepts that descriptor."""
    try:
        if path_fd is not None and is_expected(path_fd.fd):
            return os.open(f"/proc/self/fd/{path_fd.fd}", os.O_RDWR if writable else os.O_RDONLY)
    except OSError as error:
        check_descriptors(error)
    return None


def memfd_name(fd: int) -> str | None:
    link = os.readlink(f"/proc/self/fd/{fd}")
    return link.removeprefix(_MEMFD_START).removesuffix(_MEMFD_END) if link.startswith(_MEMFD_START) else None


def has_open(pid: int, path: str) -> bool:
    with suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{entry}") == path:
                    return True
    return False


def owner_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.stat(f"/proc/{pid}").st_uid
    return None


def unix_sockets(everywhere: bool) -> bytes:
    """The text of /proc/net/unix. `everywhere` adds the network namespaces of this user's other processes."""
    text = _socket_table("/proc")
    if everywhere and (own := namespace("net")):
        with suppress(OSError):
            text += b"".join(_other_socket_tables(own))
    return text


def _socket_table(folder: str) -> bytes:
    with open(f"{folder}/net/unix", "rb") as table:
        return table.read()


def _other_socket_tables(own_network: int) -> Iterator[bytes]:
    seen = {own_network}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        if owner_of(int(pid)) != os.geteuid():
            continue
        with suppress(OSError):
            if (network := os.stat(f"/proc/{pid}/ns/net").st_ino) not in seen:
                seen.add(network)
                yield _socket_table(f"/proc/{pid}")


class Stat(NamedTuple):
    """Some fields of /proc/PID/stat."""

    name: str
    state: str
    parent: int
    flags: int
    minor_faults: int


def stat_of(pid: int) -> Stat:
    """Read /proc/PID/stat. Raises OSError if the process has gone, or /proc is missing."""
    with open(f"/proc/{pid}/stat", "rb", 0) as file:
        name, _, rest = file.read().partition(b"(")[2].rpartition(b")")  # a name may hold brackets
    state, parent, _group, _session, _terminal, _foreground, flags, minor_faults, _ = rest.split(None, 8)
    return Stat(os.fsdecode(name), state.decode(), int(parent), int(flags), int(minor_faults))


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has stopped the process."""
    with suppress(OSError):
        return stat_of(pid).state in "Tt"
    return False


class Mount(NamedTuple):
    """One line of /proc/self/mountinfo."""

    point: str
    root: str  # the folder of the file system that is mounted there
    type: str
    device: int
    options: list[str]  # of the file system


def mounts(proc: str | os.PathLike[str] = "/proc") -> list[Mount]:
    """This process's mounts, in the order in which they were made."""
    found = []
    with suppress(OSError), open(os.path.join(proc, "self/mountinfo"), "rb") as file:
        for line in file:
            fields = [_unescaped(field) for field in line.rstrip(b"\n").split(b" ")]
            _id, _parent_id, device, root, point, *rest = fields
            kind, *_, options = rest[rest.index("-") + 1 :]
            major, minor = map(int, device.split(":"))
            found.append(Mount(point, root, kind, os.makedev(major, minor), options.split(",")))
    return found


def _unescaped(field: bytes) -> str:
    """Decode the octal escapes that the kernel writes for spaces and backslashes in paths."""
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))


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
    return _read_pagemap(first, count) if pagemap_shows_writes() else None


@cache
def pagemap_shows_writes() -> bool:
    """Whether pagemap reports a trial write. A sandbox may fill it with zeros, and writes would be lost."""
    with suppress(OSError), open("/proc/self/exe", "rb") as file:
        pages = np.frombuffer(mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY), np.uint8)
        pages[0] = 0
        copied = _read_pagemap(pages.ctypes.data, 1)
        return copied is not None and bool(copied[0])
    return False


def _read_pagemap(first: int, count: int) -> np.ndarray | None:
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
                bits = np.frombuffer(entries, np.uint8)[7::8] >> 5  # the top three of each entry
                part[:] = (bits == _PAGEMAP_PRESENT) | (bits == _PAGEMAP_SWAPPED)
        finally:
            os.close(fd)
    except OSError:
        return None
    return copied
