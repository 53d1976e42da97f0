"""Values that are written as they are produced, and so never exist whole outside the store."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onecopy._format.pytypes.rebuilders import rebuild_tensor


class Rows:
    """A stream that becomes a lazy list."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = items


class Objects:
    """A stream that becomes an array of objects. `items` are its cells, in C order."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, items: Iterable[Any]) -> None:
        self.shape, self.dtype, self.items = shape, dtype, items


class Written:
    """A value that `write(writer)` puts into the store itself, through an `Output`."""

    def __init__(self, write: Callable[[Any], None]) -> None:
        self.write = write


class Chunks:
    """A stream that becomes an array. `parts` are its elements in memory's order, as contiguous arrays."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, parts: Iterable[np.ndarray], fortran: bool = False
    ) -> None:
        self.shape, self.dtype, self.parts, self.fortran = shape, dtype, parts, fortran


class TensorOf:
    """A `Chunks` that becomes a tensor. `details` are `rebuild_tensor`'s last arguments."""

    __slots__ = ("_array", "_details")

    def __init__(self, array: Chunks, *details: object) -> None:
        self._array, self._details = array, details

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_tensor, (self._array, None, *self._details)
