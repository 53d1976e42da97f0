"""Arrays that every process writes, and locks for their parts."""

import math
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from onecopy._arguments import whole_number
from onecopy._changing.shelf import Changing
from onecopy._codec.arrays import array_at
from onecopy._codec.collection import Collection
from onecopy._codec.makers import dress_tensor
from onecopy._errors import ArgumentError
from onecopy._segment import live
from onecopy._segment.locks import ByteLocks, Lock
from onecopy._segment.segment import Segment
from onecopy._sharing.live_arrays import guard_storages
from onecopy._sources.conversion import kind_for
from onecopy._text import printable


def zeros(shape: int | Sequence[int], dtype: Any = float) -> Any:
    """An array, or for a torch dtype a tensor, whose writes every process sees. So do its views.

    >>> epoch = zeros((), int)
    >>> epoch += 1
    >>> int(epoch)
    1
    """
    try:
        sizes = tuple(map(operator.index, cast(Any, shape if np.ndim(shape) else [shape])))
        kind = kind_for(dtype)
        np.broadcast_to(np.uint8(), sizes)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            printable(f"There is no shared array of shape {shape!r} and dtype {dtype!r}: {error}")
        ) from None
    size = max(math.prod(sizes) * kind.stored.itemsize, 1)
    mapping = live.create(size, size).shared(populate=True)
    strides = tuple(math.prod(sizes[axis + 1 :]) * kind.stored.itemsize for axis in range(len(sizes)))
    array = array_at(mapping.address, sizes, strides, kind.stored, mapping)
    if "torch" in sys.modules:
        guard_storages()
    return array if kind.torch_dtype is None else dress_tensor(array, None, *kind.details())


def full(shape: int | Sequence[int], value: Any, dtype: Any = None) -> Any:
    """As `zeros`, filled with `value`. Without a `dtype`, it has the value's.

    >>> full(3, -1, "int8")
    array([-1, -1, -1], dtype=int8)
    """
    if dtype is None:
        dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    array = zeros(shape, dtype)
    if not isinstance(array, np.ndarray):
        value = sys.modules["torch"].as_tensor(value, dtype=dtype, device="cpu").detach()
    array[...] = value
    return array


class Locks(Changing, Collection):
    """`n` locks that exclude threads and processes. One is released if its holder dies.

    They take no memory, so there can be one for each sample. A thread may take one that it already holds.

    >>> locks, counts = Locks(1_000_000), zeros(1_000_000, int)
    >>> with locks[7]:
    ...     counts[7] += 1
    """

    __module__ = "onecopy"

    def __init__(self, n: int) -> None:
        self._open(live.create(1, 1), whole_number(n, "n"))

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

    def _handle(self) -> tuple[Any, ...]:
        return _reopen_locks, (self._segment, self._count)


def _reopen_locks(segment: Segment, count: int) -> Locks:
    return Locks.__new__(Locks)._open(segment, count)


def _locks_of(segment: Segment) -> ByteLocks:
    """One for each process, or a thread could wait for itself."""
    return _open_locks.get(segment.name) or _open_locks.setdefault(segment.name, ByteLocks(segment))


_open_locks: "weakref.WeakValueDictionary[str, ByteLocks]" = weakref.WeakValueDictionary()
