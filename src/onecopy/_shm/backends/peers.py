"""Finds peers, this user's processes that hold shared data, and opens their descriptors.

It goes through /proc/PID/fd, and where that is closed, through the peer's descriptor server.
"""

import errno
import os
import re
import select
import socket
import struct
import time
import warnings
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from onecopy._os import namespaces, procfs
from onecopy._os.descriptors import Descriptor, is_ready
from onecopy._os.syscall_errors import check_descriptors, syscall_error
from onecopy._shm.backends import catalog
from onecopy.errors import DuplicateWarning

_NUMBER, _CREDENTIALS = struct.Struct("i"), struct.Struct("iII")
_CONTROL_SPACE = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(_NUMBER.size)
# The timeout for an answer is counted in short waits, so that it does not run out while a job is suspended.
_WAIT, _MOST_WAITS = 0.1, 100
_TRANSIENT = errno.EAGAIN, errno.ECONNRESET, errno.ETOOMANYREFS  # worth another try
_PAUSE, _MOST_RETRIES, _MOST_RETRIES_IN_A_SEARCH = 0.01, 1000, 50
_LONGEST_CATALOG = 1 << 27


class Peer(NamedTuple):
    """A process that has a catalog, as the name of its socket describes it."""

    pid: int
    catalog: int  # the catalog's descriptor in that process
    address: bytes  # of the socket


class Credentials(NamedTuple):
    """A process and its user, as the kernel reports them for a socket."""

    pid: int
    user: int


class _RetryBudget:
    """How many more times a request may be repeated, and for how many waits its answer may take.

    The requests of one search draw on one budget, so that a stranger's busy sockets cannot add up to a long
    wait.
    """

    def __init__(self, retries: int, waits: int = _MOST_WAITS) -> None:
        self.left, self.waits = retries, waits


class _Unreachable(Exception):
    """A peer may hold what is wanted, and cannot be asked. The text says why."""


# The latest listing, by process id. An id may have several entries, because a stranger can claim any.
_known: dict[int, list[Peer]] = {}
_has_warned = False


def _is_own(pid: int, claimed_user: int, own_user: int) -> bool:
    """Whether a listed process seems to be this user's. Nested containers may give one user two ids.

    This filter only saves time: the sender of each answer is checked too.
    """
    owner = procfs.owner_of(pid)
    if claimed_user == own_user:
        return owner in (None, os.geteuid())
    return owner == os.geteuid() and namespaces.can_tell_users_apart()


def listed(everywhere: bool = False) -> list[Peer]:
    """The peers in this network namespace, or with `everywhere` in all of this user's.

    Those with the nearest process ids come first, because the ranks of one job start together.
    """
    global _known
    try:
        text = procfs.unix_sockets(everywhere)
    except OSError as error:
        raise syscall_error("look for other processes", error) from None
    pattern = b" @(" + namespaces.socket_prefix().encode() + rb"peer-(\d{1,10})-(\d{1,7})-(\d{1,9})-\w+)\n"
    names = set(re.findall(pattern, text))  # a connection shows under its listener's name
    own_user = namespaces.outer_user()
    found = [
        Peer(int(pid), int(fd), b"\0" + name)
        for name, user, pid, fd in names
        if _is_own(int(pid), int(user), own_user)
    ]
    known: dict[int, list[Peer]] = {}
    for peer in found:
        known.setdefault(peer.pid, []).append(peer)
    _known = known
    own_pid = os.getpid()
    return sorted(found, key=lambda peer: abs(peer.pid - own_pid))


def credentials_of(endpoint: socket.socket) -> Credentials:
    """The process and the user at the other end of a connection."""
    return _unpack_credentials(endpoint.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))


def _unpack_credentials(data: bytes) -> Credentials:
    pid, user, _group = _CREDENTIALS.unpack(data)
    return Credentials(pid, user)


def _exchange(peer: Peer, fd: int, waits: int) -> tuple[int, Descriptor | None]:
    """One request to a peer's descriptor server: the errno, and the file if that is 0."""
    with socket.socket(socket.AF_UNIX) as endpoint:
        endpoint.setblocking(False)
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        if code := endpoint.connect_ex(peer.address):
            return code, None
        if credentials_of(endpoint).user != os.geteuid():
            return errno.EACCES, None
        with suppress(BrokenPipeError):  # it has answered already
            endpoint.send(_NUMBER.pack(fd), socket.MSG_NOSIGNAL)
        if not any(is_ready(endpoint.fileno(), select.POLLIN, _WAIT) for _ in range(waits)):
            raise _Unreachable("it does not answer")
        answer, control, flags, _ = endpoint.recvmsg(_NUMBER.size, _CONTROL_SPACE, socket.MSG_CMSG_CLOEXEC)
    attached = {kind: data for _, kind, data in control}
    files = [Descriptor(number) for number in array("i", attached.get(socket.SCM_RIGHTS, b""))]
    if len(answer) != _NUMBER.size or socket.SCM_CREDENTIALS not in attached:
        return errno.ECONNRESET, None
    if _unpack_credentials(attached[socket.SCM_CREDENTIALS]).user not in (os.getuid(), os.geteuid()):
        return errno.EACCES, None
    if flags & socket.MSG_CTRUNC:
        return errno.EMFILE, None
    (code,) = _NUMBER.unpack(answer)
    return code, files[0] if files else None


def _ask(peer: Peer, fd: int, retries: _RetryBudget | None = None) -> Descriptor | None:
    """Get an O_PATH descriptor of `fd` from a peer's descriptor server, and retry after transient errors."""
    if not namespaces.can_tell_users_apart():
        raise _Unreachable("this process's user namespace does not map its user, so it can trust nobody")
    if retries is None:
        retries = _RetryBudget(_MOST_RETRIES)
    while True:
        try:
            code, path_fd = _exchange(peer, fd, retries.waits)
        except OSError as error:
            code, path_fd = error.errno or 0, None
        if code not in _TRANSIENT or retries.left == 0:
            break
        retries.left -= 1
        time.sleep(_PAUSE)
    if code in (errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS):
        raise syscall_error(f"get shared data from process {peer.pid}", OSError(code, os.strerror(code)))
    return path_fd


def _through_proc(pid: int, fd: int) -> Descriptor | None:
    """Get an O_PATH descriptor of a process's `fd` through /proc, or None if it has no such descriptor.

    Raises PermissionError if the process may be there and is closed to this one.
    """
    try:
        return procfs.open_path_fd(pid, fd)
    except FileNotFoundError:
        if os.path.exists(f"/proc/{pid}"):
            return None
        raise PermissionError from None  # with hidepid, a closed process is invisible too
    except OSError as error:
        check_descriptors(error)
        raise PermissionError from None


def _path_fd_from(pid: int, fd: int) -> Descriptor | None:
    """Try /proc, then the servers that the process is known to have, and then those of a fresh listing."""
    with suppress(PermissionError):
        return _through_proc(pid, fd)
    for peer in _known.get(pid, ()):
        if path_fd := _ask(peer, fd):
            return path_fd
    asked = _known.get(pid, ())
    for peer in listed():
        if peer.pid == pid and peer not in asked and (path_fd := _ask(peer, fd)):
            return path_fd
    return None


def reopen(pid: int, fd: int, is_expected: Callable[[int], bool], writable: bool = False) -> int | None:
    """Open descriptor `fd` of process `pid`, if `is_expected` accepts an O_PATH descriptor of its file."""
    with suppress(_Unreachable):
        return procfs.reopen(_path_fd_from(pid, fd), is_expected, writable)
    return None


def _is_catalog(path_fd: int) -> bool:
    return procfs.memfd_name(path_fd) == catalog.NAME and os.fstat(path_fd).st_uid == os.geteuid()


def _catalog_of(peer: Peer, retries: _RetryBudget) -> bytes:
    try:
        path_fd = _through_proc(peer.pid, peer.catalog)
    except PermissionError:
        if procfs.is_stopped(peer.pid):
            raise _Unreachable("it is stopped") from None
        path_fd = _ask(peer, peer.catalog, retries)
    if (fd := procfs.reopen(path_fd, _is_catalog)) is None:
        return b""
    file = Descriptor(fd)
    return os.pread(file.fd, min(os.fstat(file.fd).st_size, _LONGEST_CATALOG), 0)


def holding(prefix: str, is_optional: bool = False) -> Iterator[tuple[int, int, str]]:
    """The process, descriptor and name of each memfd whose name has this prefix.

    With `is_optional`, a peer that does not answer at once is passed over in silence.
    """
    retries = _RetryBudget(2, waits=1) if is_optional else _RetryBudget(_MOST_RETRIES_IN_A_SEARCH)
    for peer in listed(everywhere=True):
        try:
            text = _catalog_of(peer, retries)
        except _Unreachable as cause:
            if not is_optional:
                _warn(peer, cause)
            continue
        for fd, name in catalog.entries(text, prefix):
            yield peer.pid, fd, name


def holds(pid: int, name: str) -> bool:
    """Whether a process's catalog lists this memfd."""
    with suppress(_Unreachable):
        catalogs = (_catalog_of(peer, _RetryBudget(0)) for peer in listed() if peer.pid == pid)
        return any(any(catalog.entries(text, name)) for text in catalogs)
    return False


def is_reachable() -> bool:
    """Whether another process could get this one's descriptors, through /proc or from its server."""
    if catalog.others_can_open():
        return True
    catalog.announce()
    with suppress(_Unreachable):
        return any(_ask(peer, peer.catalog) for peer in listed() if peer.pid == os.getpid())
    return False


def _warn(peer: Peer, cause: _Unreachable) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            f"onecopy cannot see what process {peer.pid} holds, because /proc is closed and {cause}. This "
            "process may keep its own copy of the same data. With ONECOPY_DIR set to one folder, they meet.",
            DuplicateWarning,
            stacklevel=2,
        )
