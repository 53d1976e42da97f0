"""The Linux back end: anonymous files from `memfd_create`, found again through their holders' catalogs.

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

_MOST_REFUSALS = 200
# From <linux/fcntl.h>, because conda's `fcntl` lacks them.
_ADD_SEALS, _GET_SEALS = 1033, 1034
_NO_SHRINKING, _NO_GROWING, _NO_WRITING = 2, 4, 8


def obstacle() -> str | None:
    """Why this back end does not work here, if so. It is tried, because sandboxes allow any part of it.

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
            procfs.anchor(os.getpid(), file.fd), lambda anchor: os.path.sameopenfile(anchor, file.fd)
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


class Memfd(BackingFile):
    @classmethod
    def create(cls, label: str) -> BackingFile:
        try:
            return cls(memfd_create(label), label)
        except OSError as error:
            raise syscall_error("open shared memory", error) from None

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> BackingFile | None:
        writable = writable or writable_size(name) is not None
        opened = peers.reopen(pid, fd, lambda anchor: procfs.memfd_name(anchor) == name, writable)
        return None if opened is None else cls(opened, name)

    @classmethod
    def _open_each(cls, start: str) -> Iterator[BackingFile]:
        seen = set()
        for pid, fd, name in peers.holding(start):
            if name not in seen and (hold := cls.open(name, pid, fd)) is not None:
                seen.add(name)
                yield hold

    @classmethod
    def search(cls, name: str) -> BackingFile | None:
        return next(cls._open_each(name), None)

    @classmethod
    def find(cls, topic: str) -> Iterator[BackingFile]:
        catalog.announce(serve=True)  # whoever looks for a result will hold it next
        for hold in cls._open_each(NAME_PREFIX + topic):
            # Root may have been handed another user's file, which anyone can give any name.
            is_own = os.fstat(hold.fd).st_uid == os.geteuid()
            if is_own and fcntl.fcntl(hold.fd, _GET_SEALS) & _NO_SHRINKING:
                yield hold
            else:
                hold.close()

    def seal(self) -> None:
        final = 0 if writable_size(self.name) else _NO_WRITING | _NO_GROWING
        try:
            fcntl.fcntl(self.fd, _ADD_SEALS, _NO_SHRINKING | final)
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
    """The holder listens on a name in the abstract socket namespace, which is on no disk.

    It never accepts. A waiter's connection is reset when the holder closes, which wakes the waiter.
    """

    def __init__(self, topic: str) -> None:
        super().__init__(topic)
        self._place = 0  # any user can bind any name, so names that a stranger has are passed over
        self._refusals = 0

    def _address(self) -> str:
        return f"\0{namespaces.socket_prefix()}{namespaces.outer_user()}-{self.topic}{self._place}"

    def take(self, patience: float) -> bool:
        if self._file is None:
            try:
                if self._listen_or_connect():
                    return True
            except OSError as error:
                self._close_all()
                raise syscall_error("wait for other processes", error) from None
        if self._file is None:
            time.sleep(0.005)
        elif is_ready(self._file.fileno(), select.POLLIN, patience):
            self._close_all()
        return False

    def may_have_waiters(self) -> bool:
        assert self._file is not None
        return is_ready(self._file.fileno(), select.POLLIN)

    def _listen_or_connect(self) -> bool:
        with fork_lock:
            self._own(endpoint := socket.socket(socket.AF_UNIX))
        endpoint.setblocking(False)
        try:
            endpoint.bind(self._address())
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            if not self._connect(endpoint):
                self._close_all()
            return False
        endpoint.listen(socket.SOMAXCONN)
        return True

    def _connect(self, endpoint: socket.socket) -> bool:
        if endpoint.connect_ex(self._address()):  # it has just closed, or does not listen yet
            self._refusals += 1
            if self._refusals == _MOST_REFUSALS:
                self._place, self._refusals = self._place + 1, 0
            return False
        self._refusals = 0
        pid, user = peers.user_at(endpoint)
        if user != os.geteuid():
            self._place += 1
            return False
        self.holder = None if pid == os.getpid() else pid  # old gVisor answers with the asker's own
        return True
