"""The portable back end: files in a private folder. It needs neither memfd nor /proc.

Every process that uses a file has a shared `flock` on it. Whoever can lock it exclusively knows that none is
left, and removes it: the last one to leave, or after a kill the next run. Range locks go on a second, empty
file, because NFS keeps them in one table with `flock`, where they would wait for each other.
"""

import errno
import fcntl
import io
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from onecopy._hooks import fork_lock
from onecopy._os import namespaces, procfs
from onecopy._os.descriptors import Descriptor
from onecopy._os.syscall_errors import advice, check_descriptors
from onecopy._shm.backends.base import NAME_PREFIX, BackingFile, NamedMutex, writable_size
from onecopy._util.messages import printable
from onecopy.errors import SystemLimitError

_UNSEALED = ".part"  # ends a file's name until it is sealed
_swept: set[str] = set()  # the folders that this process has cleared of unused files


def _folder_error(error: OSError) -> SystemLimitError:
    check_descriptors(error)
    place = printable(str(error.filename or "the temp folder"))
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM):
        remedy = advice(error.errno)
    elif error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
        remedy = "Set ONECOPY_DIR to a folder on a disk that supports flock."
    else:
        remedy = "Set ONECOPY_DIR to a folder that you can write to."
    return SystemLimitError(f"onecopy cannot keep its files in {place}: {error.strerror}. {remedy}")


def own_folder() -> str:
    """This user's private folder, which is created and cleared of unused files on first use.

    It is named after the host too, because a cluster's nodes may share ONECOPY_DIR but not their locks.
    """
    import tempfile

    inner, outer = os.geteuid(), namespaces.outer_user()
    user = str(inner) if inner == outer else f"{inner}.{outer}"
    try:
        base = os.path.abspath(os.path.expanduser(os.environ.get("ONECOPY_DIR") or tempfile.gettempdir()))
        folder = os.path.join(base, f"{NAME_PREFIX}{user}-{os.uname().nodename}")
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError as error:
        raise _folder_error(error) from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise SystemLimitError(
            f"{printable(folder)} is not a folder that you alone can use, so others could read or replace "
            "your data. Remove it, or set ONECOPY_DIR to another place."
        )
    if folder not in _swept:
        _swept.add(folder)
        for entry in os.listdir(folder):
            if entry.startswith(NAME_PREFIX):
                _remove_if_unheld(os.path.join(folder, entry))
    return folder


def _is_at(path: str, fd: int) -> bool:
    """Whether `path` still names the file that is open as `fd`."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except OSError:
        return False


def _lock_file_path(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f"locks-{name}")


def _remove_if_unheld(path: str) -> None:
    with suppress(OSError), fork_lock:
        fd = os.open(path, os.O_RDWR)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_at(path, fd):
                if writable_size(sealed := path.removesuffix(_UNSEALED)):
                    with suppress(FileNotFoundError):
                        os.unlink(_lock_file_path(sealed))
                os.unlink(path)
        finally:
            os.close(fd)


class FolderFile(BackingFile):
    """A backing file in the private folder, whose name is its path.

    Its `flock` is on a second descriptor, because a mapping of the first would keep the lock past `close`.
    """

    def __init__(self, path: str, lock: int, writable: bool) -> None:
        mode = os.O_RDWR if writable or writable_size(path) else os.O_RDONLY
        try:
            super().__init__(os.open(path, mode), path)
        except OSError:
            os.close(lock)
            raise
        self._lock = lock

    @classmethod
    def _open_locked(cls, path: str, flags: int, writable: bool) -> BackingFile | None:
        lock = os.open(path, flags, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_SH)
        except BaseException:
            os.close(lock)
            raise
        if _is_at(path, lock):
            return cls(path, lock, writable)
        os.close(lock)  # another process removed the file between `open` and `flock`
        return None

    @classmethod
    def create(cls, label: str) -> BackingFile:
        path = os.path.join(own_folder(), label + _UNSEALED)
        try:
            while (backing := cls._open_locked(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, True)) is None:
                pass
        except OSError as error:
            error.filename = os.path.dirname(path)
            raise _folder_error(error) from None
        return backing

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> BackingFile | None:
        try:
            return cls._open_locked(name, os.O_RDONLY, writable)
        except OSError as error:
            check_descriptors(error)
            return None

    @classmethod
    def find(cls, topic: str, is_optional: bool = False) -> Iterator[BackingFile]:
        folder = own_folder()
        for entry in os.listdir(folder):
            if entry.startswith(NAME_PREFIX + topic) and not entry.endswith(_UNSEALED):
                path = os.path.join(folder, entry)
                _remove_if_unheld(path)  # what a killed job left may be out of date
                if (backing := cls.open(path, 0, 0)) is not None:
                    yield backing

    @classmethod
    def adopt(cls, name: str, inherited_fd: int) -> BackingFile:
        return cls(name, inherited_fd, False)

    def fd_for_child(self) -> int:
        return self._lock

    def seal(self) -> None:
        sealed = self.name.removesuffix(_UNSEALED)
        try:
            if writable_size(sealed):
                os.close(os.open(_lock_file_path(sealed), os.O_RDWR | os.O_CREAT, 0o600))
            os.rename(self.name, sealed)
        except OSError as error:
            error.filename = os.path.dirname(sealed)
            raise _folder_error(error) from None
        self.name = sealed

    def is_held_by(self, pid: int) -> bool:
        return procfs.has_open(pid, self.name)

    def lock_file(self) -> Descriptor:
        return Descriptor(os.open(_lock_file_path(self.name), os.O_RDWR))

    def drop_reference(self) -> None:
        lock, self._lock = self._lock, -1
        if lock >= 0:
            os.close(lock)
            _remove_if_unheld(self.name)

    def close(self) -> None:
        super().close()
        self.drop_reference()


class FileMutex(NamedMutex):
    """A mutex that is an exclusive `flock` on a file, which holds the owner's process id."""

    def __init__(self, topic: str) -> None:
        super().__init__(topic)
        self._path = os.path.join(own_folder(), f"{NAME_PREFIX}turn-{topic}")

    def acquire(self, timeout: float) -> bool:
        try:
            with fork_lock:
                fd = self._set_file(io.FileIO(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+"))
            with suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_at(self._path, fd):
                    with suppress(OSError):  # on a full disk, waiters only lack the number
                        os.pwrite(fd, b"%12d" % os.getpid(), 0)
                    return True
            pid = int(os.pread(fd, 12, 0) or 0)  # the file is empty until its owner has written
            self.owner_pid = pid or None
        except OSError as error:
            self._close_file()
            error.filename = os.path.dirname(self._path)
            raise _folder_error(error) from None
        self._close_file()
        time.sleep(min(timeout, 0.01))
        return False

    def release(self) -> None:
        if self._file is not None:
            self._close_file()
            _remove_if_unheld(self._path)
