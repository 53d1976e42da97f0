"""Messages with files attached, over one end of a socket pair.

A datagram arrives whole or not at all, so writers need no lock, and a killed one blocks nobody. Linux limits
the descriptors that one user has in transit. Beyond that limit a file's contents go instead, in fragments.
"""

import errno
import os
import resource
import select
import socket
import struct
import threading
import time
from array import array
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing import util

from onecopy._os import vectored_io
from onecopy._os.descriptors import Descriptor, is_ready
from onecopy._os.syscall_errors import syscall_error
from onecopy._shm.backends import memfd, selection
from onecopy._shm.backends.base import new_label
from onecopy.errors import SystemLimitError

LARGEST_DATAGRAM = 32 << 10
MOST_FILES = 16

# A datagram's first byte is its kind: a whole message, a fragment of a file, or a message whose files came
# before it as fragments. In the last two, a _FRAGMENT header follows.
_WHOLE, _PART_OF_FILE, _AFTER_FILES = b"w", b"p", b"a"
_FRAGMENT = struct.Struct("8sB")  # the message's random id, and the file's number or the count of files
_RECEIVED_SPACE = 1 + _FRAGMENT.size + LARGEST_DATAGRAM
_CONTROL_SPACE = socket.CMSG_SPACE(4 * MOST_FILES)
# Plain ints, because operations on the socket module's enums are slow.
_RECEIVE_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC)
_SEND_FLAGS, _CONTROL_TRUNCATED = int(socket.MSG_DONTWAIT), int(socket.MSG_CTRUNC)
_SOL_SOCKET, _SCM_RIGHTS = int(socket.SOL_SOCKET), int(socket.SCM_RIGHTS)
_SHORT_OF_MEMORY = errno.ENOBUFS, errno.ENOMEM
_PAUSE, _MOST_PAUSES = 0.05, 100  # how long a sender waits for a shortage of memory to pass


def anonymous_file(topic: str) -> Descriptor:
    """A file with no name, to send as a descriptor. Nobody looks it up, so a memfd works without /proc."""
    label = new_label(topic)
    try:
        backing = memfd.Memfd.create(label)
    except SystemLimitError:
        backing = selection.for_new_files().create(label)
    with closing(backing):
        return Descriptor(os.dup(backing.fd))


def pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end in ends:
        for option in socket.SO_SNDBUF, socket.SO_RCVBUF:
            with suppress(OSError):
                end.setsockopt(_SOL_SOCKET, option, 1 << 20)
    return ends


def _raise_descriptor_limit() -> bool:
    """Raise the soft `ulimit -n` to the hard one, and return whether that changed it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # Patch.DESCRIPTOR_LIMIT
        return soft != hard
    return False


class _Assembly:
    """The files of one message, as their fragments arrive."""

    def __init__(self) -> None:
        self._files: list[Descriptor] = []
        self._size = 0  # of the last file
        self._error: OSError | None = None

    def add(self, number: int, data: bytes) -> None:
        if self._error is None:
            try:
                if number == len(self._files):
                    self._files.append(anonymous_file("batch-"))
                    self._size = 0
                vectored_io.write(
                    self._files[number].fd, self._size, [vectored_io.address_of(data), len(data)]
                )
                self._size += len(data)
            except OSError as error:
                self._files, self._error = [], error

    def finish(self) -> list[Descriptor]:
        if isinstance(self._error, SystemLimitError):
            raise self._error
        if self._error is not None:
            raise syscall_error("receive a batch", self._error)
        return self._files


class Channel:
    """One end of a socket pair, which sends and receives messages of bytes with files attached."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)  # whatever socket.setdefaulttimeout says
        self.end = end
        self.is_abandoned = False  # once set, messages that wait to be sent are dropped
        self._reset()
        util.register_after_fork(self, Channel._reset)  # ForkHook.CHANNELS

    def _reset(self) -> None:
        self._backlog: deque[tuple[bytes, Sequence[Descriptor]]] = deque()
        self._lock = threading.RLock()
        self._failure: OSError | None = None
        self._assemblies: defaultdict[bytes, _Assembly] = defaultdict(_Assembly)

    def __reduce__(self) -> tuple[object, ...]:
        return Channel, (self.end,)

    def __del__(self) -> None:
        self.end.close()

    def _send_datagram(self, parts: list[bytes], files: Sequence[Descriptor]) -> None:
        attached = [(_SOL_SOCKET, _SCM_RIGHTS, array("i", [file.fd for file in files]))] if files else []
        try:
            self.end.sendmsg(parts, attached, _SEND_FLAGS)
        except OSError as error:
            if error.errno != errno.ETOOMANYREFS or not _raise_descriptor_limit():
                raise
            self.end.sendmsg(parts, attached, _SEND_FLAGS)

    def try_send(self, data: bytes, files: Sequence[Descriptor]) -> bool:
        try:
            self._send_datagram([_WHOLE, data], files)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ETOOMANYREFS, *_SHORT_OF_MEMORY):
                raise
            return False
        return True

    def send(self, data: bytes, files: Sequence[Descriptor]) -> None:
        """Send without blocking. A thread delivers what does not fit, later and in order: see `check`."""
        if not self._backlog and self.try_send(data, files):
            return
        with self._lock:
            if not self._backlog:
                threading.Thread(target=self._send_backlog, name="onecopy backlog", daemon=True).start()
            self._backlog.append((data, files))

    def check(self) -> None:
        """Raise if a message that had to wait could not be sent."""
        if self._failure is not None:
            raise syscall_error("send a batch or a task", self._failure)

    def _send_backlog(self) -> None:
        with self._lock:  # waits until `send` has appended the first message
            pass
        while True:
            try:
                self.deliver(*self._backlog[0])
            except ConnectionError:  # nobody is left to receive it
                self.is_abandoned = True
            except OSError as error:
                self._failure = error.with_traceback(None)
            with self._lock:
                self._backlog.popleft()
                if not self._backlog:
                    return

    def deliver(self, data: bytes, files: Sequence[Descriptor]) -> None:
        """Send a message, and block until it has gone. The files are the receiver's from then on."""
        try:
            self._send_when_possible([_WHOLE, data], files)
        except OSError as error:
            if error.errno != errno.ETOOMANYREFS:
                raise
            self._send_contents(data, files)

    def _send_contents(self, data: bytes, files: Sequence[Descriptor]) -> None:
        """Send the files' contents as fragments, in place of their descriptors, and then the message."""
        message_id = os.urandom(8)
        for number, file in enumerate(files):
            head = _PART_OF_FILE + _FRAGMENT.pack(message_id, number)
            for at in range(0, max(os.fstat(file.fd).st_size, 1), LARGEST_DATAGRAM):
                self._send_when_possible([head, os.pread(file.fd, LARGEST_DATAGRAM, at)], ())
            os.ftruncate(file.fd, 0)  # frees its memory, even if a mapping of it is kept for reuse
        self._send_when_possible([_AFTER_FILES + _FRAGMENT.pack(message_id, len(files)), data], ())

    def _send_when_possible(self, parts: list[bytes], files: Sequence[Descriptor]) -> None:
        pauses = 0
        while not self.is_abandoned:
            try:
                return self._send_datagram(parts, files)
            except BlockingIOError:
                is_ready(self.end.fileno(), select.POLLOUT, _PAUSE)
            except OSError as error:
                pauses += 1
                if error.errno not in _SHORT_OF_MEMORY or pauses > _MOST_PAUSES:
                    raise
                time.sleep(_PAUSE)

    def _receive_datagram(self) -> tuple[bytes, list[Descriptor]] | None:
        try:
            data, attached, flags, _ = self.end.recvmsg(_RECEIVED_SPACE, _CONTROL_SPACE, _RECEIVE_FLAGS)
        except BlockingIOError:
            return None
        files = [Descriptor(fd) for _, _, fds in attached for fd in array("i", fds)]
        if flags & _CONTROL_TRUNCATED:
            raise SystemLimitError(errno.EMFILE, "Too many open files to receive a batch. Raise `ulimit -n`.")
        return data, files

    def try_receive(self) -> tuple[bytes, list[Descriptor]] | None:
        """The next message and its files, or None if no whole one has arrived. It never blocks."""
        while (received := self._receive_datagram()) is not None:
            datagram, files = received
            if not datagram:
                break
            if datagram.startswith(_WHOLE):
                return datagram[1:], files
            message_id, number = _FRAGMENT.unpack_from(datagram, 1)
            data = datagram[1 + _FRAGMENT.size :]
            if datagram.startswith(_AFTER_FILES):
                return data, self._assemblies.pop(message_id).finish()
            self._assemblies[message_id].add(number, data)
        return None

    def wait(self, seconds: float) -> bool:
        """Whether there is something to receive."""
        return is_ready(self.end.fileno(), select.POLLIN, seconds)

    def drain(self) -> None:
        """Discard all that has arrived, and close its files."""
        self._assemblies.clear()
        with suppress(OSError):
            while (received := self._receive_datagram()) is not None:
                datagram, _ = received
                if not datagram:
                    break
