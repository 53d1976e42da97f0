"""This process's list of the memfds that it holds, and how others find it.

The catalog is a memfd with a line for each descriptor. An abstract socket, whose name gives the process and
the catalog's descriptor, shows in /proc/net/unix for as long as the process lives. Where others cannot open
this process's descriptors through /proc, that socket also hands them out.
"""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from onecopy._hooks import ForkHook, activate, fork_lock, on_fork
from onecopy._os import namespaces, syscalls
from onecopy._os.descriptors import Descriptor
from onecopy._os.syscall_errors import syscall_error
from onecopy._shm.backends import descriptor_server

NAME = "onecopy.catalog"
_LINE_SIZE = 128

_text = bytearray()  # the catalog's contents, from which a forked child fills a file of its own
_line_starts: dict[int, int] = {}  # by descriptor
_free_line_starts: list[int] = []


@cache
def others_can_open() -> bool:
    """Whether another process can open this one's descriptors through /proc. A policy may forbid it."""
    probe = Descriptor(syscalls.memfd_create("probe"))
    return syscalls.child_can_open(f"/proc/{os.getpid()}/fd/{probe.fd}")


class _LastingDescriptor:
    """A descriptor that lasts as long as the process, unless the program closes them all, as a daemon does.

    Its number may then be a user's file, which must be neither written nor closed.
    """

    def __init__(self, fd: int) -> None:
        self.fd, self._status = fd, os.fstat(fd)

    def is_open(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.fd), self._status)
        return False

    def close(self) -> None:
        if self.is_open():
            os.close(self.fd)


class _Listing:
    """The catalog's file and the socket, for one process and user."""

    def __init__(self) -> None:
        self.pid, self.user = os.getpid(), os.geteuid()
        self.is_serving = False
        self.needs_server = namespaces.in_user_namespace() or not others_can_open()
        self.file = _LastingDescriptor(syscalls.memfd_create(NAME))
        try:
            os.pwrite(self.file.fd, _text, 0)
            with socket.socket(socket.AF_UNIX) as endpoint:
                endpoint.setblocking(False)
                # The name has a random suffix, because any user could bind a predictable one first.
                name = f"{namespaces.outer_user()}-{os.getpid()}-{self.file.fd}-{os.urandom(8).hex()}"
                endpoint.bind(f"\0{namespaces.socket_prefix()}peer-{name}")
                self.socket = _LastingDescriptor(endpoint.detach())
        except BaseException:
            self.file.close()
            raise

    def is_current(self) -> bool:
        """Whether it belongs to this process and user, and is still open.

        In a forked child, a finalizer may run before the hook that replaces the parent's listing.
        """
        is_own = self.pid == os.getpid() and self.user == os.geteuid()
        return is_own and self.file.is_open() and self.socket.is_open()

    def serve(self) -> None:
        """Start the descriptor server, unless it could not tell this user from others."""
        self.is_serving = True
        if namespaces.can_tell_users_apart():
            with socket.socket(fileno=os.dup(self.socket.fd)) as endpoint:
                endpoint.listen(socket.SOMAXCONN)
                try:
                    descriptor_server.serve(self.socket.fd)
                except OSError:
                    endpoint.shutdown(socket.SHUT_RDWR)  # so that nobody waits for an answer


_listing: _Listing | None = None


def _withdraw() -> None:
    global _listing
    listing, _listing = _listing, None
    if listing is not None:
        listing.file.close()
        listing.socket.close()


def announce(serve: bool = False) -> None:
    """Let others find this process. With `serve`, also those that are in a user namespace."""
    global _listing
    activate()
    try:
        with fork_lock:
            if _listing is None or not _listing.is_current():
                _withdraw()
                _listing = _Listing()
            if _listing.is_serving:
                return
            if serve or _listing.needs_server or not syscalls.is_dumpable():
                _listing.serve()
    except OSError as error:
        raise syscall_error("offer its data to other processes", error) from None


def _write_line(at: int, line: bytes) -> None:
    line = line.ljust(_LINE_SIZE - 1) + b"\n"
    _text[at : at + _LINE_SIZE] = line
    if (listing := _listing) is not None and listing.is_current():
        os.pwrite(listing.file.fd, line, at)


def add(fd: int, name: str, serve: bool) -> None:
    with fork_lock:
        announce(serve)
        if fd not in _line_starts:
            at = _free_line_starts.pop() if _free_line_starts else len(_text)
            _line_starts[fd] = at
            try:
                _write_line(at, f"{fd} {name}".encode())
            except OSError as error:
                raise syscall_error("offer its data to other processes", error) from None


def remove(fd: int) -> None:
    """Blank a descriptor's line. This runs in finalizers, so it takes no lock."""
    if (at := _line_starts.pop(fd, None)) is not None:
        with suppress(OSError):
            _write_line(at, b"")
        _free_line_starts.append(at)


def entries(text: bytes, prefix: str) -> Iterator[tuple[int, str]]:
    """The descriptor and name on each line whose name has this prefix. It may be stale, or half written."""
    at = 0
    while (found := text.find(b" " + prefix.encode(), at)) >= 0:
        at = found - found % _LINE_SIZE + _LINE_SIZE
        if line := re.match(rb"(\d+) ([!-~]+)", text[at - _LINE_SIZE : at]):
            yield int(line[1]), line[2].decode()


def _after_fork() -> None:
    """Give a forked child its own catalog, because it holds all that its parent held, and may outlive it."""
    _withdraw()
    if _line_starts:
        with suppress(OSError):
            announce()


on_fork(ForkHook.CATALOG, after_in_child=_after_fork)
