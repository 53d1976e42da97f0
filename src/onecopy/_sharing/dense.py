"""Arrays and tensors of any class, seen as a plain ndarray and a way to dress it again."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onecopy._codec.arrays import is_plain
from onecopy._codec.kinds import keeps_hooks_of
from onecopy._codec.makers import dress_subclass


class Dense(NamedTuple):
    """`dress(array, state, *details)` is the object again. Without `dress`, the array is the object."""

    array: np.ndarray
    dress: Callable[..., Any] | None = None
    state: dict[str, Any] | None = None
    details: tuple[object, ...] = ()

    def reduction(self) -> tuple[Any, ...]:
        return self.dress, (self.array, self.state, *self.details)

    def over(self, array: np.ndarray) -> Any:
        return array if self.dress is None else self.dress(array, self.state, *self.details)


def derives_from(cls: type, module: str, name: str) -> bool:
    """Ask about a class of a library that may not be imported, or only half."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and issubclass(cls, base)


def is_tensor_type(cls: type) -> bool:
    return derives_from(cls, "torch", "Tensor")


def is_array_type(cls: type) -> bool:
    return issubclass(cls, np.ndarray) or is_tensor_type(cls)


def holds_objects(dtype: Any) -> bool:
    """For NumPy's dtypes and pandas'."""
    return bool(dtype == np.dtype(object) or getattr(dtype, "storage", "") == "python")


def as_dense(obj: Any) -> Dense | None:
    """None for anything that is more than strided bytes on the CPU, a class and its attributes."""
    cls = type(obj)
    if is_tensor_type(cls):
        from onecopy._sharing import tensors

        return tensors.as_dense(obj)
    if not issubclass(cls, np.ndarray) or not is_plain(obj):
        return None
    if cls is np.ndarray:
        return Dense(obj)
    is_masked = cls is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if not is_masked and (has_slots(cls) or not keeps_hooks_of(cls, np.ndarray)):
        return None
    return Dense(np.asarray(obj), dress_subclass, dict(getattr(obj, "__dict__", ())), (cls,))


def has_slots(cls: type) -> bool:
    return any(vars(base).get("__slots__") for base in cls.__mro__)
