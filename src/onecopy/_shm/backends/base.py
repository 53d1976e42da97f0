"""What every back end provides: one process's hold on a file that others can open by its name."""

import io
import os
import re
import socket
import weakref
from collections.abc import Iterator

from onecopy._hooks import (
    ForkHook,
    activate,
    fork_lock,
    on_fork,
)
from onecopy._os.descriptors import Descriptor

NAME_PREFIX = "onecopy-"


def new_label(topic: str) -> str:
    """A name that no other file has. Files of one `topic` can be found without knowing the rest."""
    return f"{NAME_PREFIX}{topic}{os.urandom(16).hex()}"


def writable_topic(size: int) -> str:
    """Ends the topic of a file that stays writable, and of which `size` bytes are mapped."""
    return f"live{size}-"


def writable_size(name: str) -> int | None:
    found = re.search(r"-live(\d+)-[0-9a-f]{32}$", name)
    return int(found[1]) if found else None


class BackingFile:
    """Keeps the file in existence until `close`. `name` is the same in every process."""

    def __init__(self, fd: int, name: str) -> None:
        self.fd = fd
        self.name = name
        activate()

    @classmethod
    def create(cls, label: str) -> "BackingFile":
        raise NotImplementedError

    @classmethod
    def open(cls, name: str, pid: int, fd: int, writable: bool = False) -> "BackingFile | None":
        """Process `pid` had it as descriptor `fd`."""
        raise NotImplementedError

    @classmethod
    def search(cls, name: str) -> "BackingFile | None":
        """Look further, after `open` has failed."""
        return None

    @classmethod
    def find(cls, topic: str) -> Iterator["BackingFile"]:
        """This user's sealed files of a topic."""
        raise NotImplementedError

    @classmethod
    def adopt(cls, name: str, carried: int) -> "BackingFile":
        """From the descriptor that `carried` gave in the parent."""
        return cls(carried, name)

    def carried(self) -> int:
        return self.fd

    def seal(self) -> None:
        """Make the contents final, and let `find` see them."""
        raise NotImplementedError

    def advertise(self, is_sent: bool = False) -> None:
        """Let other processes reach the file through this one. If it `is_sent`, one of them is about to."""

    def is_held_by(self, pid: int) -> bool:
        """Whether that process is known to have the file open."""
        raise NotImplementedError

    def lock_file(self) -> Descriptor:
        """A new open file description, on which every holder's range locks meet."""
        raise NotImplementedError

    def let_go(self) -> None:
        """The process is ending, although its other threads may still read."""

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)


class NamedMutex:
    """The right to work on a topic, which one thread on the machine has. It ends with its process."""

    def __init__(self, topic: str) -> None:
        activate()
        self.topic = topic
        self.holder: int | None = None  # the process that had it when `take` last failed, if known
        # Not a bare descriptor: this closes itself if Ctrl-C comes just before it is noted or closed.
        self._file: socket.socket | io.FileIO | None = None

    def take(self, patience: float) -> bool:
        """False if it is another's. Then this has waited until it was released, or for `patience` at most."""
        raise NotImplementedError

    def may_have_waiters(self) -> bool:
        """For its holder."""
        return True

    def release(self) -> None:
        self._close_all()

    def _own(self, file: socket.socket | io.FileIO) -> int:
        """Open it and call this under `fork_lock`."""
        _turns.add(self)
        self._file = file
        return file.fileno()

    def _close_all(self) -> None:
        with fork_lock:
            if self._file is not None:
                self._file.close()
            self._file = None
            _turns.discard(self)


def _after_fork() -> None:
    """A builder's own workers must not keep its turn, or nobody could take over from it."""
    for turn in _turns.copy():
        turn._close_all()


_turns: "weakref.WeakSet[NamedMutex]" = weakref.WeakSet()
on_fork(ForkHook.MUTEXES, after_in_child=_after_fork)
