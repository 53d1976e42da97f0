"""The Linux back end: anonymous files from `memfd_create`, found through each process's catalog.

Such a file has no name on any disk or in /dev/shm. The kernel frees it with its last descriptor or
mapping, however its users end.
"""

import errno
import fcntl
import mmap
import os
import select
import socket
import time
from collections.abc import Iterator

from onecopy._hooks import fork_lock
from onecopy._os import namespaces, procfs
from onecopy._os.descriptors import Descriptor, is_ready
from onecopy._os.syscall_errors import syscall_error
from onecopy._os.syscalls import memfd_create
from onecopy._shm.backends import catalog, peers
from onecopy._shm.backends.base import NAME_PREFIX, BackingFile, NamedMutex, writable_size
from onecopy.errors import SystemLimitError

_MOST_FAILED_CONNECTS = 200  # in a row, after which a mutex's address is taken to be a stranger's
# From <linux/fcntl.h>, because conda's `fcntl` lacks them.
_ADD_SEALS, _GET_SEALS = 1033, 1034
_NO_SHRINKING, _NO_GROWING, _NO_WRITING = 2, 4, 8


def obstacle() -> str | None:
    """Why this back end does not work here, or None. Each step is tried, because a sandbox may forbid any.

    A lack of descriptors or memory raises, since it says nothing of the system.
    """
    step = "create a memfd"
    try:
        file = Descriptor(memfd_create("probe"))
        os.write(file.fd, b"!")
        step = "seal a memfd"
        fcntl.fcntl(file.fd, _ADD_SEALS, _NO_SHRINKING | _NO_GROWING | _NO_WRITING)
        step = "reopen a memfd through /proc"
        # Under another PID namespace's /proc, our own number would lead to a stranger.
        fd = procfs.reopen(
            procfs.open_path_fd(os.getpid(), file.fd), lambda path_fd: os.path.sameopenfile(path_fd, file.fd)
        )
        if fd is None:
            return f"it cannot {step}"
        reopened = Descriptor(fd)
        step = "map a memfd"
        for source in file, reopened:
            mmap.mmap(source.fd, 1, access=mmap.ACCESS_COPY).close()
        step = "list abstract sockets"
        with socket.socket(socket.AF_UNIX) as endpoint, open("/proc/net/unix", "rb") as table:
            endpoint.bind(f"\0{NAME_PREFIX}probe-{os.urandom(8).hex()}")
            table.read(1)
        step = "pass a memfd to another process"
        if not peers.is_reachable():
            return f"it cannot {step}"
    except SystemLimitError:
        raise
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EFBIG):
            raise syscall_error(step, error) from None
        return f"it cannot {step} ({error.strerror})"
    return None


def _seals_for(name: str) -> int:
    return _NO_SHRINKING if writable_size(name) else _NO_SHRINKING | _NO_WRITING | _NO_GROWING


class Memfd(BackingFile):
    """A backing file that is a memfd. Others open it through a process that holds it."""

    @classmethod
    def create(cls, label: str) -> BackingFile:
        try:
            return cls(memfd_create(label), label)
        except OSError as error:
            raise syscall_error("open shared memory", error) from None

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> BackingFile | None:
        writable = writable or writable_size(name) is not None
        opened = peers.reopen(pid, fd, lambda path_fd: procfs.memfd_name(path_fd) == name, writable)
        return None if opened is None else cls(opened, name)

    @classmethod
    def _open_each(cls, prefix: str, is_optional: bool = False) -> Iterator[BackingFile]:
        """Open each memfd whose name has this prefix, once, however many processes hold it."""
        seen = set()
        for pid, fd, name in peers.holding(prefix, is_optional):
            if name not in seen and (backing := cls.open(name, pid, fd)) is not None:
                seen.add(name)
                yield backing

    @classmethod
    def search(cls, name: str) -> BackingFile | None:
        return next(cls._open_each(name), None)

    @classmethod
    def find(cls, topic: str, is_optional: bool = False) -> Iterator[BackingFile]:
        if not is_optional:
            catalog.announce(serve=True)  # whoever looks for a result will hold it next
        for backing in cls._open_each(NAME_PREFIX + topic, is_optional):
            # Root may have been handed another user's file, which anyone can give any name.
            is_own = os.fstat(backing.fd).st_uid == os.geteuid()
            seals = _seals_for(backing.name)
            if is_own and fcntl.fcntl(backing.fd, _GET_SEALS) & seals == seals:
                yield backing
            else:
                backing.close()

    def seal(self) -> None:
        try:
            fcntl.fcntl(self.fd, _ADD_SEALS, _seals_for(self.name))
        except OSError as error:
            raise syscall_error("seal shared memory", error) from None
        self.advertise()

    def advertise(self, is_sent: bool = False) -> None:
        catalog.add(self.fd, self.name, serve=is_sent)

    def is_held_by(self, pid: int) -> bool:
        return peers.holds(pid, self.name)

    def lock_file(self) -> Descriptor:
        return Descriptor(os.open(f"/proc/self/fd/{self.fd}", os.O_RDWR))

    def close(self) -> None:
        catalog.remove(self.fd)
        super().close()


class SocketMutex(NamedMutex):
    """A mutex whose owner listens on a name in the abstract socket namespace, which is on no disk.

    The owner never accepts. A waiter's connection is reset when the owner closes, which wakes the waiter.
    """

    def __init__(self, topic: str) -> None:
        super().__init__(topic)
        self._suffix = 0  # of the address. Any user can bind any name, so one that a stranger has is skipped
        self._failed_connects = 0

    def _address(self) -> str:
        return f"\0{namespaces.socket_prefix()}{namespaces.outer_user()}-{self.topic}{self._suffix}"

    def acquire(self, timeout: float) -> bool:
        if self._file is None:
            try:
                if self._listen_or_connect():
                    return True
            except OSError as error:
                self._close_file()
                raise syscall_error("wait for other processes", error) from None
        if self._file is None:
            time.sleep(0.005)
        elif is_ready(self._file.fileno(), select.POLLIN, timeout):
            self._close_file()
        return False

    def may_have_waiters(self) -> bool:
        return self._file is not None and is_ready(self._file.fileno(), select.POLLIN)

    def _listen_or_connect(self) -> bool:
        """Acquire the mutex and return True, or else try to connect to its owner and return False."""
        with fork_lock:
            self._set_file(endpoint := socket.socket(socket.AF_UNIX))
        endpoint.setblocking(False)
        try:
            endpoint.bind(self._address())
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            if not self._connect(endpoint):
                self._close_file()
            return False
        endpoint.listen(socket.SOMAXCONN)
        return True

    def _connect(self, endpoint: socket.socket) -> bool:
        """Connect to the mutex's owner. False if nobody listens, or another user does."""
        if endpoint.connect_ex(self._address()):  # the owner has just closed, or does not listen yet
            self._failed_connects += 1
            if self._failed_connects == _MOST_FAILED_CONNECTS:
                self._suffix, self._failed_connects = self._suffix + 1, 0
            return False
        self._failed_connects = 0
        pid, user = peers.credentials_of(endpoint)
        if user != os.geteuid():
            self._suffix += 1
            return False
        self.owner_pid = None if pid == os.getpid() else pid  # old gVisor answers with the asker's own
        return True
