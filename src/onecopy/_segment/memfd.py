"""The Linux back end: anonymous files from `memfd_create`, found again through /proc.

Such a file has no name on any disk or in /dev/shm. The kernel frees it with its last descriptor or
mapping, however its users end.
"""

import errno
import fcntl
import os
import select
import socket
import struct
import time
from collections.abc import Iterator

from onecopy._errors import SystemLimitError
from onecopy._segment import linux
from onecopy._segment.hold import NAME_PREFIX, Hold, Turn, check_descriptors, live_size, no_fork
from onecopy._segment.syscalls import memfd_create

_LINK_START, _LINK_END = "/memfd:", " (deleted)"
_MOST_REFUSALS = 200
# From <linux/fcntl.h>, because conda's `fcntl` lacks them.
_ADD_SEALS, _GET_SEALS = 1033, 1034
_NO_SHRINKING, _NO_GROWING, _NO_WRITING = 2, 4, 8


def is_available() -> bool:
    try:
        fd = memfd_create("probe")
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    try:
        # Under another PID namespace's /proc, our own number would lead to a stranger.
        reopened = linux.reopen(os.getpid(), fd, lambda anchor: os.path.sameopenfile(anchor, fd))
        if reopened is not None:
            os.close(reopened)
        return reopened is not None
    except SystemLimitError:
        return True
    finally:
        os.close(fd)


class Memfd(Hold):
    takes_ram = True

    @classmethod
    def create(cls, label: str) -> Hold:
        try:
            fd = memfd_create(label)
        except OSError as error:
            check_descriptors(error)
            raise SystemLimitError(
                f"onecopy cannot open shared memory: {error.strerror}. Set ONECOPY_DIR to use files instead."
            ) from None
        return cls(fd, label)

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> Hold | None:
        def is_it(anchor: int) -> bool:
            return os.readlink(f"/proc/self/fd/{anchor}") == _LINK_START + name + _LINK_END

        opened = linux.reopen(pid, fd, is_it, writable or live_size(name) is not None)
        return None if opened is None else cls(opened, name)

    @classmethod
    def _open_each(cls, start: str) -> Iterator[Hold]:
        seen = set()
        for pid in linux.own_processes():
            for fd, link in linux.descriptors_of(pid):
                if link.startswith(_LINK_START + start) and link not in seen:
                    hold = cls.open(link[len(_LINK_START) : -len(_LINK_END)], pid, fd)
                    if hold is not None:
                        seen.add(link)
                        yield hold

    @classmethod
    def search(cls, name: str) -> Hold | None:
        return next(cls._open_each(name), None)

    @classmethod
    def find(cls, topic: str) -> Iterator[Hold]:
        for hold in cls._open_each(NAME_PREFIX + topic):
            # Root may have been handed another user's file, which anyone can give any name.
            is_own = os.fstat(hold.fd).st_uid == os.geteuid()
            if is_own and fcntl.fcntl(hold.fd, _GET_SEALS) & _NO_SHRINKING:
                yield hold
            else:
                hold.close()

    def seal(self) -> None:
        final = 0 if live_size(self.name) else _NO_WRITING | _NO_GROWING
        fcntl.fcntl(self.fd, _ADD_SEALS, _NO_SHRINKING | final)


class SocketTurn(Turn):
    """The holder listens on a name in the abstract socket namespace, which is on no disk.

    It never accepts. A waiter's connection is reset when the holder closes, which wakes the waiter.
    """

    def __init__(self, topic: str) -> None:
        super().__init__(topic)
        self._place = 0  # any user can bind any name, so names that a stranger has are passed over
        self._refusals = 0

    def _address(self) -> str:
        # Containers may share a network and not see each other's processes. They must not wait in vain.
        processes = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
        return f"\0{NAME_PREFIX}{os.geteuid()}-{processes}-{self.topic}{self._place}"

    def take(self, patience: float) -> bool:
        if self._file is None:
            try:
                if self._listen_or_connect():
                    return True
            except OSError as error:
                self._close_all()
                check_descriptors(error)
                raise
        if self._file is not None:
            watch = select.poll()
            watch.register(self._file, select.POLLIN)
            if watch.poll(1000 * patience):
                self._close_all()
        else:
            time.sleep(0.005)
        return False

    def _listen_or_connect(self) -> bool:
        with no_fork:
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
        pid, user, _ = struct.unpack("iII", endpoint.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user == os.geteuid():
            self.holder = pid
        else:
            self._place += 1
        return bool(user == os.geteuid())
