"""A forked child that ends with its parent, and the connection between the two.

It is made with `os.fork`, so that nothing needs pickling and a daemonic process can have one too.
"""

import ctypes
import faulthandler
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from onecopy._os.descriptors import is_ready
from onecopy._verify.entries import error_text
from onecopy._verify.isolation import isolate

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_HEADER_SIZE = 8
_POLL_SECONDS = 0.1


class ChildError(Exception):
    """A child could not do its work. The text is a whole sentence for the report."""


class ChildTimeout(ChildError):
    """A child was still at work at its deadline."""


class Connection:
    """One end of a socket that carries pickled messages. `wait` is called before each read from it."""

    def __init__(self, end: socket.socket, wait: Callable[[], object] = lambda: None) -> None:
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` was given
        self._socket, self._wait = end, wait

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._socket.sendall(len(data).to_bytes(_HEADER_SIZE, "little") + data, socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        return pickle.loads(self._take(int.from_bytes(self._take(_HEADER_SIZE), "little")))

    def _take(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            self._wait()
            if not (count := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return data


class Child:
    """The parent's side of a child that reads `subject`. Leaving its `with` block kills and reaps it.

    One that `is_cut_off` can use none of its parent's connections and locks.
    """

    def __init__(self, subject: str, is_cut_off: bool = False) -> None:
        self.deadline = float("inf")  # on the monotonic clock, for each wait
        self._is_cut_off = is_cut_off
        self.activity = ""  # what it is doing, for the report of a crash
        self._subject = subject
        self._pid = 0  # 0 unless there is a process to reap
        self._ending = "ended"
        self._socket, self._childs_socket = socket.socketpair()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *error: object) -> None:
        self._kill()
        self._socket.close()
        self._childs_socket.close()

    def start(self, work: Callable[[Connection], object]) -> None:
        parent = os.getpid()
        # Signals wait until the parent knows the child, and the child has dropped the parent's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._pid = os.fork()
            if self._pid == 0:
                self._run(work, parent, mask)
        except OSError as error:
            raise ChildError(f"No process could be started for {self._subject}: {error.strerror}.") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._childs_socket.close()

    def _run(self, work: Callable[[Connection], object], parent: int, mask: set[Any]) -> NoReturn:
        """The child's whole life. It runs none of the parent's exit handlers or `finally` blocks."""
        connection = Connection(self._childs_socket)
        try:
            self._socket.close()
            _end_with(parent)
            ctypes.CDLL(None).prctl(_PR_SET_NAME, b"onecopy-check")  # by which `watch` tells it from a worker
            _drop_signal_handlers()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            isolate(self._childs_socket.fileno(), self._is_cut_off)
            work(connection)
        except BaseException as error:
            connection.send(ChildError(error_text(error)))
        finally:
            os._exit(1)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` then tells how it ended
            Connection(self._socket).send(message)

    def receive(self) -> Any:
        try:
            message = Connection(self._socket, self._wait).receive()
        except (EOFError, ConnectionError):
            self._kill()
        else:
            if not isinstance(message, ChildError):
                return message
            self._ending = f"failed with {message}"
        raise ChildError(f"The process that read {self._subject} {self._ending} {self.activity}.")

    def _wait(self) -> None:
        """Wait for bytes or for the child's end. A process that it started may keep the socket open."""
        while not is_ready(self._socket.fileno(), select.POLLIN, _POLL_SECONDS):
            if not self._pid:
                raise EOFError
            if time.monotonic() > self.deadline:
                raise ChildTimeout(f"The process that read {self._subject} ran out of time {self.activity}.")
            self._reap(os.WNOHANG)

    def _kill(self) -> None:
        if self._pid:
            self._reap(os.WNOHANG)
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)  # a child that is exiting keeps its own status
            self._reap(0)

    def _reap(self, options: int) -> None:
        try:
            pid, status = os.waitpid(self._pid, options)
        except ChildProcessError:  # the program ignores SIGCHLD, or reaps all children itself
            self._pid = 0
            return
        if pid:
            self._pid, self._ending = 0, _ending_text(os.waitstatus_to_exitcode(status))


def _ending_text(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    if code == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory,"
    return f"crashed with signal {-code} ({signal.strsignal(-code)})"


def _end_with(parent: int) -> None:
    """Have the kernel kill this process with its parent, also while it holds the GIL in C code."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _drop_signal_handlers() -> None:
    """The parent's handlers may save a checkpoint or wake its event loop, which is not for a child to do."""
    faulthandler.disable()
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
