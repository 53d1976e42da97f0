"""The interface of a back end: a backing file that other processes can open by name, and a named mutex."""

import io
import os
import re
import socket
import weakref
from collections.abc import Iterator

from onecopy._hooks import ForkHook, activate, fork_lock, on_fork
from onecopy._os.descriptors import Descriptor

NAME_PREFIX = "onecopy-"


def new_label(topic: str) -> str:
    """A name that no other file has. Files of one `topic` can be found without knowing the rest."""
    return f"{NAME_PREFIX}{topic}{os.urandom(16).hex()}"


def writable_suffix(size: int) -> str:
    """The suffix for a writable segment's topic. It stores the size to map, which `writable_size` reads."""
    return f"live{size}-"


def writable_size(name: str) -> int | None:
    """The size to map, from a writable segment's name. None for any other name."""
    found = re.search(r"-live(\d+)-[0-9a-f]{32}$", name)
    return int(found[1]) if found else None


class BackingFile:
    """The open file under a segment. It lasts at least until `close`, and has one `name` in all processes."""

    def __init__(self, fd: int, name: str) -> None:
        self.fd = fd
        self.name = name
        activate()

    @classmethod
    def create(cls, label: str) -> "BackingFile":
        raise NotImplementedError

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> "BackingFile | None":
        """Open the file that process `pid` had as descriptor `fd`. None if it is not found there."""
        raise NotImplementedError

    @classmethod
    def search(cls, name: str) -> "BackingFile | None":
        """Look for the file by its name alone, after `open` has failed."""
        return None

    @classmethod
    def find(cls, topic: str, is_optional: bool = False) -> Iterator["BackingFile"]:
        """This user's sealed files of a topic. `is_optional` passes over a holder that does not answer."""
        raise NotImplementedError

    @classmethod
    def adopt(cls, name: str, inherited_fd: int) -> "BackingFile":
        """Take over, in a new child, the descriptor that `fd_for_child` gave in its parent."""
        return cls(inherited_fd, name)

    def fd_for_child(self) -> int:
        """The descriptor to pass to a child that is being started, which keeps the file in existence."""
        return self.fd

    def seal(self) -> None:
        """Let `find` see the file. Unless it is a writable segment, its contents are final from now on."""
        raise NotImplementedError

    def advertise(self, is_sent: bool = False) -> None:
        """Let other processes reach the file through this one. `is_sent` says that a handle is on its way."""

    def is_held_by(self, pid: int) -> bool:
        """Whether that process is known to have the file open."""
        raise NotImplementedError

    def lock_file(self) -> Descriptor:
        """Open the file that carries this segment's range locks. OFD locks belong to each such opening."""
        raise NotImplementedError

    def drop_reference(self) -> None:
        """Stop keeping the file in existence, as the process ends. `fd` stays open for its other threads."""

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)


class NamedMutex:
    """A machine-wide mutex, named by a topic. The kernel releases it when its process dies."""

    def __init__(self, topic: str) -> None:
        activate()
        self.topic = topic
        self.owner_pid: int | None = None  # the process that had it when `acquire` last failed, if known
        # An object and not a bare descriptor, so that it closes itself if Ctrl-C comes at a bad moment.
        self._file: socket.socket | io.FileIO | None = None

    def acquire(self, timeout: float) -> bool:
        """Try once to acquire the mutex, and return whether that succeeded.

        If another has it, this waits for its release, for `timeout` seconds at most, and returns False even
        if it was released. So call it in a loop.
        """
        raise NotImplementedError

    def may_have_waiters(self) -> bool:
        """Whether others may be waiting for the mutex. Only its owner may ask."""
        return True

    def release(self) -> None:
        self._close_file()

    def _set_file(self, file: socket.socket | io.FileIO) -> int:
        """Keep `file`, so that a forked child closes it. Open it and call this under one `fork_lock`."""
        _open_mutexes.add(self)
        self._file = file
        return file.fileno()

    def _close_file(self) -> None:
        with fork_lock:
            if self._file is not None:
                self._file.close()
            self._file = None
            _open_mutexes.discard(self)


def _after_fork() -> None:
    """Close a forked child's mutexes. If a builder's workers kept its mutex, nobody could take over."""
    for mutex in _open_mutexes.copy():
        mutex._close_file()


_open_mutexes: "weakref.WeakSet[NamedMutex]" = weakref.WeakSet()
on_fork(ForkHook.MUTEXES, after_in_child=_after_fork)
