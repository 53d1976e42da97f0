"""Cuts what a forked child still has in common with its parent: output, open files and writable mappings.

Sockets, locks and onecopy's own writable memory stay in common, because a private copy would not work.
A child that the user did not ask for is *cut off*: it must not take a reply that is meant for the job, nor be
killed with one of its locks.
"""

import ctypes
import fcntl
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from onecopy._shm.backends.base import NAME_PREFIX

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_LARGEST_COPY = 1 << 20
_LOCK_FILES = "-shm", "-lock", "lock.mdb"  # the endings of the files that SQLite and LMDB keep locks in

_parents_streams: list[object] = []


def isolate(own_fd: int, is_cut_off: bool) -> None:
    """Call this first in a child. `own_fd` is its connection to the parent."""
    null = os.open(os.devnull, os.O_WRONLY)
    files: dict[str, int] = {}  # a descriptor for each open file that may be mapped, by its path
    with suppress(OSError):  # without /proc, files stay as a loader's worker has them
        for fd in map(int, os.listdir("/proc/self/fd")):
            if fd > 2 and fd not in (own_fd, null):
                with suppress(OSError):
                    _detach(fd, null, files, is_cut_off)
        _make_mappings_private(files)
        if is_cut_off:
            _copy_semaphores()
    for fd in {0, 1, 2} - {own_fd}:
        os.dup2(null, fd)
    # A notebook's streams write to a socket, so they are replaced too. Dropping one would flush it.
    _parents_streams.extend([sys.stdout, sys.stderr])
    sys.stdout = sys.stderr = open(null, "w", errors="replace", closefd=False)  # noqa: SIM115


def _detach(fd: int, null: int, files: dict[str, int], is_cut_off: bool) -> None:
    """Give a file an offset of its own, discard what goes to a log, and make reading from a pipe an error."""
    mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
    access, path = flags & os.O_ACCMODE, os.readlink(f"/proc/self/fd/{fd}")
    if os.path.basename(path).removeprefix("memfd:").startswith(NAME_PREFIX):
        return
    is_log = stat.S_ISREG(mode) and access == os.O_WRONLY
    is_input = stat.S_ISFIFO(mode) and access == os.O_RDONLY
    is_connection = stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode) or path.startswith("anon_inode:")
    if is_log or is_input or (is_cut_off and is_connection):
        os.dup2(null, fd, os.get_inheritable(fd))
    elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        if access == os.O_RDWR:
            files[path] = fd
        again = os.open(f"/proc/self/fd/{fd}", access | flags & (os.O_APPEND | os.O_DIRECT))
        try:
            os.lseek(again, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(again, fd, os.get_inheritable(fd))
        finally:
            os.close(again)


def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def _writable_shared_mappings() -> Iterator[tuple[int, int, int, int, str]]:
    """The address, size, offset, inode and path of each."""
    with open("/proc/self/maps", "rb") as maps:
        lines = maps.readlines()
    for line in lines:
        span, permissions, offset, _, inode, *rest = line.rstrip(b"\n").split(None, 5)
        if permissions == b"rw-s":
            start, end = (int(address, 16) for address in span.split(b"-"))
            yield start, end - start, int(offset, 16), int(inode), os.fsdecode(b"".join(rest))


def _make_mappings_private(files: dict[str, int]) -> None:
    """Map these files again copy-on-write, such as an `r+` memmap, an `mp.Array` or a shared tensor."""
    libc, flags = _libc(), mmap.MAP_PRIVATE | _MAP_NORESERVE
    for start, size, offset, inode, path in _writable_shared_mappings():
        if path not in files or path.endswith(_LOCK_FILES):
            continue
        if path.endswith(" (deleted)") and os.fstat(files[path]).st_ino != inode:
            continue  # another file once had the same name
        # Tried elsewhere first, because a fixed mapping that fails may leave none at all.
        elsewhere = libc.mmap(None, size, _READ_WRITE, flags, files[path], offset)
        if elsewhere != ctypes.c_void_p(-1).value:
            libc.munmap(elsewhere, size)
            libc.mmap(start, size, _READ_WRITE, flags | _MAP_FIXED, files[path], offset)


def _copy_semaphores() -> None:
    """Replace the small mappings that have no descriptor, as under `mp.Lock`, with private copies."""
    libc, flags = _libc(), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    for start, size, _, _, path in _writable_shared_mappings():
        if size <= _LARGEST_COPY and path.startswith(("/dev/shm/", "/dev/zero")) and NAME_PREFIX not in path:
            content = ctypes.string_at(start, size)
            libc.mmap(start, size, _READ_WRITE, flags, -1, 0)
            ctypes.memmove(start, content, size)
