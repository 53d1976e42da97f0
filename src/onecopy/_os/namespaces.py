"""This process's user id and namespaces, as the other processes on the machine see them."""

import os
from contextlib import suppress

_ALL_USERS = [(0, 0, 2**32 - 1)]  # the map of a process in no user namespace
_USUAL_OVERFLOW_UID = 65534


def _user_map() -> list[tuple[int, ...]]:
    """Ranges of user ids: the first inside the namespace, the first outside it, and their number."""
    with suppress(OSError), open("/proc/self/uid_map", "rb") as file:
        return [tuple(map(int, line.split())) for line in file]
    return list(_ALL_USERS)


def in_user_namespace() -> bool:
    return _user_map() != _ALL_USERS


def outer_user() -> int:
    """This process's user id outside its container. The id inside will not do, as every user may be root.

    Linux shows only one level, so in nested containers it may still be the same for all users.
    """
    user = os.geteuid()
    for inner, outer, count in _user_map():
        if inner <= user < inner + count:
            return outer + user - inner
    return user


def can_tell_users_apart() -> bool:
    """Whether other users' ids look different from this process's own.

    A user namespace shows all users that it does not map as one overflow id, which may be ours too.
    """
    overflow = _USUAL_OVERFLOW_UID
    with suppress(OSError), open("/proc/sys/kernel/overflowuid", "rb") as file:
        overflow = int(file.read())
    return os.geteuid() != overflow or not in_user_namespace()


def namespace(kind: str) -> int:
    """The inode number of this process's namespace of a kind, such as "pid". 0 if that is unknown."""
    with suppress(OSError):
        own = os.stat(f"/proc/self/ns/{kind}").st_ino
        # Old gVisor makes up a different number for each path, which then identifies nothing.
        if own == os.stat(f"/proc/self/task/{os.getpid()}/ns/{kind}").st_ino:
            return own
    return 0


def socket_prefix() -> str:
    """The start of the abstract socket names of all processes in this PID namespace.

    Containers may share a network and not each other's process ids. Those count as different machines.
    """
    return f"onecopy-{namespace('pid')}-"
