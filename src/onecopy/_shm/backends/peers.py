"""This user's other processes that hold shared data, and the way to their descriptors."""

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
# Counted in short waits, so that a job which is suspended and resumed does not give up on itself.
_WAIT, _MOST_WAITS = 0.1, 100
_PASSING = errno.EAGAIN, errno.ECONNRESET, errno.ETOOMANYREFS  # worth another try
_PAUSE, _MOST_TRIES, _MOST_TRIES_IN_A_SEARCH = 0.01, 1000, 50
_LONGEST_CATALOG = 1 << 27


class Peer(NamedTuple):
    pid: int
    catalog: int  # its descriptor
    address: bytes


class _Unreachable(Exception):
    """A peer may hold what is wanted, and cannot be asked. The text says why."""


_known: dict[int, list[Peer]] = {}  # by process, from the latest listing. A stranger can claim any id
_has_warned = False


def _is_own(pid: int, claimed_user: int, own_user: int) -> bool:
    """Only to save time: each answer's sender is checked. Nested containers may give one user two ids."""
    owner = procfs.owner_of(pid)
    if claimed_user == own_user:
        return owner in (None, os.geteuid())
    return owner == os.geteuid() and namespaces.can_tell_users_apart()


def listed(everywhere: bool = False) -> list[Peer]:
    """The nearest in number first: the ranks of one job start together. `everywhere` adds other networks."""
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
    _known, own = known, os.getpid()
    return sorted(found, key=lambda peer: abs(peer.pid - own))


def user_at(endpoint: socket.socket) -> tuple[int, int]:
    """The process and the user at the other end of a connection."""
    pid, user, _ = _CREDENTIALS.unpack(
        endpoint.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return pid, user


def _exchange(peer: Peer, fd: int) -> tuple[int, Descriptor | None]:
    """One request to a peer's descriptor server: the errno, and the file if that is 0."""
    with socket.socket(socket.AF_UNIX) as endpoint:
        endpoint.setblocking(False)
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        if code := endpoint.connect_ex(peer.address):
            return code, None
        if user_at(endpoint)[1] != os.geteuid():
            return errno.EACCES, None
        with suppress(BrokenPipeError):  # it has answered already
            endpoint.send(_NUMBER.pack(fd), socket.MSG_NOSIGNAL)
        if not any(is_ready(endpoint.fileno(), select.POLLIN, _WAIT) for _ in range(_MOST_WAITS)):
            raise _Unreachable("it does not answer")
        answer, control, flags, _ = endpoint.recvmsg(_NUMBER.size, _CONTROL_SPACE, socket.MSG_CMSG_CLOEXEC)
    attached = {kind: data for _, kind, data in control}
    files = [Descriptor(number) for number in array("i", attached.get(socket.SCM_RIGHTS, b""))]
    if len(answer) != _NUMBER.size or socket.SCM_CREDENTIALS not in attached:
        return errno.ECONNRESET, None
    if _CREDENTIALS.unpack(attached[socket.SCM_CREDENTIALS])[1] not in (os.getuid(), os.geteuid()):
        return errno.EACCES, None
    if flags & socket.MSG_CTRUNC:
        return errno.EMFILE, None
    return _NUMBER.unpack(answer)[0], files[0] if files else None


def _ask(peer: Peer, fd: int, tries: Iterator[int] | None = None) -> Descriptor | None:
    """Calls may share their `tries`, so that a stranger's busy sockets cannot add up to a long wait."""
    if not namespaces.can_tell_users_apart():
        raise _Unreachable("this process's user namespace does not map its user, so it can trust nobody")
    tries = tries or iter(range(_MOST_TRIES))
    while True:
        try:
            code, anchor = _exchange(peer, fd)
        except OSError as error:
            code, anchor = error.errno or 0, None
        if code not in _PASSING or next(tries, None) is None:
            break
        time.sleep(_PAUSE)
    if code in (errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS):
        raise syscall_error(f"get shared data from process {peer.pid}", OSError(code, os.strerror(code)))
    return anchor


def _through_proc(pid: int, fd: int) -> Descriptor | None:
    """Raises PermissionError if the process may be there and is closed to this one."""
    try:
        return procfs.anchor(pid, fd)
    except FileNotFoundError:
        if os.path.exists(f"/proc/{pid}"):
            return None
        raise PermissionError from None  # hidepid hides what is closed
    except OSError as error:
        check_descriptors(error)
        raise PermissionError from None


def _anchor(pid: int, fd: int) -> Descriptor | None:
    with suppress(PermissionError):
        return _through_proc(pid, fd)
    for peer in _known.get(pid, ()):
        if anchor := _ask(peer, fd):
            return anchor
    asked = _known.get(pid, ())
    unasked = (peer for peer in listed() if peer.pid == pid and peer not in asked)
    return next(filter(None, (_ask(peer, fd) for peer in unasked)), None)


def reopen(pid: int, fd: int, is_it: Callable[[int], bool], writable: bool = False) -> int | None:
    """Open descriptor `fd` of process `pid`, if `is_it` accepts a descriptor that only names its file."""
    with suppress(_Unreachable):
        return procfs.reopen(_anchor(pid, fd), is_it, writable)
    return None


def _is_catalog(anchor: int) -> bool:
    return procfs.memfd_name(anchor) == catalog.NAME and os.fstat(anchor).st_uid == os.geteuid()


def _catalog_of(peer: Peer, tries: Iterator[int]) -> bytes:
    try:
        anchor = _through_proc(peer.pid, peer.catalog)
    except PermissionError:
        if procfs.is_stopped(peer.pid):
            raise _Unreachable("it is stopped") from None
        anchor = _ask(peer, peer.catalog, tries)
    if (fd := procfs.reopen(anchor, _is_catalog)) is None:
        return b""
    file = Descriptor(fd)
    return os.pread(file.fd, min(os.fstat(file.fd).st_size, _LONGEST_CATALOG), 0)


def holding(start: str) -> Iterator[tuple[int, int, str]]:
    """The process, descriptor and name of each memfd whose name has this start."""
    tries = iter(range(_MOST_TRIES_IN_A_SEARCH))
    for peer in listed(everywhere=True):
        try:
            text = _catalog_of(peer, tries)
        except _Unreachable as cause:
            _warn(peer, cause)
            continue
        for fd, name in catalog.entries(text, start):
            yield peer.pid, fd, name


def holds(pid: int, name: str) -> bool:
    with suppress(_Unreachable):
        catalogs = (_catalog_of(peer, iter(())) for peer in listed() if peer.pid == pid)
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
