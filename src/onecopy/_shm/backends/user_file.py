"""A user's own file as a segment. Its one copy is in the page cache. onecopy never changes or removes it."""

import os

from onecopy._os import procfs
from onecopy._os.syscall_errors import check_descriptors
from onecopy._shm.backends.base import BackingFile

MARK = "file:"


def _identity(status: os.stat_result) -> str:
    return f"{MARK}{status.st_dev}.{status.st_ino}.{status.st_size}."


def path_of(name: str) -> str | None:
    """The path in a segment's name, or None if the segment is not a user's file."""
    return name.split(":", 2)[2] if name.startswith(MARK) else None


class OrdinaryFile(BackingFile):
    """A backing file that is the user's own. Its name is "file:DEVICE.INODE.SIZE.MTIME:PATH"."""

    @classmethod
    def of(cls, fd: int, path: str) -> BackingFile:
        status = os.fstat(fd)
        return cls(fd, f"{_identity(status)}{status.st_mtime_ns}:{os.path.realpath(path)}")

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> BackingFile | None:
        # The sender's descriptor comes first: a later save() may have put another file at the path.
        try:
            path_fd = procfs.open_path_fd(pid, fd)
        except OSError as error:
            check_descriptors(error)
            return None
        opened = procfs.reopen(path_fd, lambda path_fd: name.startswith(_identity(os.fstat(path_fd))))
        return None if opened is None else cls(opened, name)

    @classmethod
    def search(cls, name: str) -> BackingFile | None:
        try:
            fd = os.open(str(path_of(name)), os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            check_descriptors(error)
            return None
        status = os.fstat(fd)
        if name.startswith(f"{_identity(status)}{status.st_mtime_ns}:"):
            return cls(fd, name)
        os.close(fd)
        return None

    def is_held_by(self, pid: int) -> bool:
        return procfs.has_open(pid, str(path_of(self.name)))
