"""Tests for array and tensor classes that import no library, and the form in which all are stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onecopy._util.optional import derives_from


class DenseArray(NamedTuple):
    """`rebuild(array, state, *details)` is the object again. Without `rebuild`, the array is the object."""

    array: np.ndarray
    rebuild: Callable[..., Any] | None = None
    state: dict[str, Any] | None = None
    details: tuple[object, ...] = ()

    def reduction(self) -> tuple[Any, ...]:
        return self.rebuild, (self.array, self.state, *self.details)

    def over(self, array: np.ndarray) -> Any:
        return array if self.rebuild is None else self.rebuild(array, self.state, *self.details)


def is_tensor_type(cls: type) -> bool:
    return derives_from(cls, "torch", "Tensor")


def is_array_type(cls: type) -> bool:
    return issubclass(cls, np.ndarray) or is_tensor_type(cls)


def holds_objects(dtype: Any) -> bool:
    """For NumPy's dtypes and pandas'."""
    return bool(dtype == np.dtype(object) or getattr(dtype, "storage", "") == "python")


def has_slots(cls: type) -> bool:
    return any(vars(base).get("__slots__") for base in cls.__mro__)
