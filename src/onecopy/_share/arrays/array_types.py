"""Recognises array and tensor classes without importing torch, and defines the form that stores them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onecopy._util.optional import derives_from


class DenseArray(NamedTuple):
    """An array or tensor of any class, split into a plain ndarray and what rebuilds the object around it.

    `rebuild(array, state, *details)` is the object again. Without `rebuild`, the array is the object.
    """

    array: np.ndarray
    rebuild: Callable[..., Any] | None = None
    state: dict[str, Any] | None = None
    details: tuple[object, ...] = ()

    def reduction(self) -> tuple[Any, ...]:
        return self.rebuild, (self.array, self.state, *self.details)

    def rebuild_over(self, array: np.ndarray) -> Any:
        """The object again, with `array` as its memory."""
        return array if self.rebuild is None else self.rebuild(array, self.state, *self.details)


def is_tensor_type(cls: type) -> bool:
    return derives_from(cls, "torch", "Tensor")


def is_array_type(cls: type) -> bool:
    return issubclass(cls, np.ndarray) or is_tensor_type(cls)


def holds_objects(dtype: Any) -> bool:
    """Whether the elements of a NumPy or pandas dtype are Python objects."""
    return bool(dtype == np.dtype(object) or getattr(dtype, "storage", "") == "python")


def has_slots(cls: type) -> bool:
    return any(vars(base).get("__slots__") for base in cls.__mro__)
