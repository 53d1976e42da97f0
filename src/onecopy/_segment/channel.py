"""Datagrams with files attached, over one end of a socket pair.

A datagram arrives whole or not at all, so writers need no lock, and a killed one blocks nobody.
"""

import errno
import os
import resource
import select
import socket
import threading
import time
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing import util

from onecopy._errors import SystemLimitError
from onecopy._segment import backends, memfd
from onecopy._segment.hold import new_label

LARGEST_DATAGRAM = 32 << 10
MOST_FILES = 16

_CONTROL_SPACE = socket.CMSG_SPACE(4 * MOST_FILES)
_RECEIVING = int(socket.MSG_DONTWAIT) | getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_SENDING, _CUT = int(socket.MSG_DONTWAIT), int(socket.MSG_CTRUNC)
_LEVEL, _RIGHTS = int(socket.SOL_SOCKET), int(socket.SCM_RIGHTS)


class File:
    """Owns a descriptor."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: object = os.close) -> None:
        close(self.fd)  # type: ignore[operator]


def anonymous_file(topic: str) -> File:
    """One that only descriptors lead to, so it needs no /proc."""
    label = new_label(topic)
    try:
        hold = memfd.Memfd.create(label)
    except SystemLimitError:
        hold = backends.for_new_files().create(label)
    with closing(hold):
        return File(os.dup(hold.fd))


def pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end in ends:
        for option in socket.SO_SNDBUF, socket.SO_RCVBUF:
            with suppress(OSError):
                end.setsockopt(_LEVEL, option, 1 << 20)
    return ends


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)  # whatever socket.setdefaulttimeout says
        self.end = end
        self.is_abandoned = False  # then what waits to be sent is dropped
        self._start_afresh()
        util.register_after_fork(self, Channel._start_afresh)

    def _start_afresh(self) -> None:
        self._backlog: deque[tuple[bytes, Sequence[File]]] = deque()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return Channel, (self.end,)

    def __del__(self) -> None:
        self.end.close()

    def try_send(self, data: bytes, files: Sequence[File]) -> bool:
        attached = [(_LEVEL, _RIGHTS, array("i", [file.fd for file in files]))] if files else []
        try:
            self.end.sendmsg([data], attached, _SENDING)
        except OSError as error:
            if error.errno == errno.ETOOMANYREFS:  # all this user's files in transit count against our limit
                with suppress(OSError, ValueError):
                    resource.setrlimit(
                        resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
                    )
            elif error.errno not in (errno.EAGAIN, errno.ENOBUFS):
                raise
            return False
        return True

    def send(self, data: bytes, files: Sequence[File]) -> None:
        """Never blocks. What does not fit waits for a thread to send it, in order."""
        if not self._backlog and self.try_send(data, files):
            return
        with self._lock:
            self._backlog.append((data, files))
            if len(self._backlog) == 1:
                threading.Thread(target=self._send_backlog, name="onecopy backlog", daemon=True).start()

    def _send_backlog(self) -> None:
        while True:
            try:
                if not self.is_abandoned and not self.try_send(*self._backlog[0]):
                    time.sleep(0.001)
                    continue
            except OSError:  # nobody is left to receive it
                pass
            with self._lock:
                self._backlog.popleft()
                if not self._backlog:
                    return

    def try_receive(self) -> tuple[bytes, list[File]] | None:
        try:
            data, attached, flags, _ = self.end.recvmsg(LARGEST_DATAGRAM, _CONTROL_SPACE, _RECEIVING)
        except BlockingIOError:
            return None
        files = [File(fd) for _, _, fds in attached for fd in array("i", fds)]
        if flags & _CUT:
            raise SystemLimitError(errno.EMFILE, "Too many open files to receive a batch. Raise `ulimit -n`.")
        return data, files

    def wait(self, seconds: float) -> bool:
        """Whether there is something to receive."""
        watch = select.poll()
        watch.register(self.end, select.POLLIN)
        return bool(watch.poll(1000 * seconds))

    def drain(self) -> None:
        with suppress(OSError):
            while self.try_receive() is not None:
                pass
