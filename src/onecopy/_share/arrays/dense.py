"""Splits an array or tensor of any class into a plain ndarray and a way to rebuild it."""

import sys
from typing import Any

import numpy as np

from onecopy._format.pytypes.kinds import keeps_hooks_of
from onecopy._format.pytypes.rebuilders import rebuild_subclass
from onecopy._format.wire.ndarray import is_plain
from onecopy._share.arrays.array_types import DenseArray, has_slots, is_tensor_type


def as_dense(obj: Any) -> DenseArray | None:
    """`obj` as a `DenseArray`. None if it is more than strided bytes on the CPU, a class and attributes."""
    cls = type(obj)
    if is_tensor_type(cls):
        from onecopy._share.arrays import tensors

        return tensors.as_dense(obj)
    if not issubclass(cls, np.ndarray) or not is_plain(obj):
        return None
    if cls is np.ndarray:
        return DenseArray(obj)
    is_masked = cls is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if not is_masked and (has_slots(cls) or not keeps_hooks_of(cls, np.ndarray)):
        return None
    return DenseArray(np.asarray(obj), rebuild_subclass, dict(getattr(obj, "__dict__", ())), (cls,))
