"""Locks: numbered locks for the parts of a writable array."""

import operator
import weakref
from typing import Any

from onecopy._format.pytypes.shared_object import Handle, SharedObject
from onecopy._mutable.base import MutableShared
from onecopy._shm import writable_segment
from onecopy._shm.byte_locks import ByteLocks, Lock
from onecopy._shm.segment import Segment
from onecopy._util.arguments import whole_number
from onecopy._util.public_names import public_in


@public_in("onecopy")
class Locks(MutableShared, SharedObject):
    """`n` locks that exclude threads and processes. One is released if its holder dies.

    They take no memory, so there can be one for each sample. A thread may take one that it already holds.

    >>> locks, counts = Locks(1_000_000), zeros(1_000_000, int)
    >>> with locks[7]:
    ...     counts[7] += 1
    """

    def __init__(self, n: int) -> None:
        self._open(writable_segment.create(1, 1), whole_number(n, "n"))

    def _open(self, segment: Segment, count: int) -> "Locks":
        self._segment, self._count = segment, count
        self._locks: ByteLocks = _locks_of(segment)
        return self

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Lock:
        if not -self._count <= (index := operator.index(index)) < self._count:
            raise IndexError(f"index {index} is out of range for {self._count} locks")
        return Lock(self._locks, index % self._count)

    def __repr__(self) -> str:
        return f"Locks({self._count})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, (self._count,)

    def _handle(self) -> Handle:
        return Handle(_reopen_locks, self._segment, (self._count,))


def _reopen_locks(segment: Segment, count: int) -> Locks:
    return Locks.__new__(Locks)._open(segment, count)


def _locks_of(segment: Segment) -> ByteLocks:
    """This process's one ByteLocks for the segment. With two, a thread could wait for itself."""
    return _open_locks.get(segment.name) or _open_locks.setdefault(segment.name, ByteLocks(segment))


_open_locks: "weakref.WeakValueDictionary[str, ByteLocks]" = weakref.WeakValueDictionary()
