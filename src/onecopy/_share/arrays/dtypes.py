"""Converts elements between dtypes of NumPy and torch, and refuses values that the new one cannot hold."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes.rebuilders import rebuild_tensor
from onecopy._share.arrays.dense import as_dense
from onecopy._util.messages import printable
from onecopy.errors import ArgumentError

_MOST_ON_ONE_THREAD = 1 << 15  # elements; for more, torch uses its thread pool, which hangs after a fork


class ElementType(NamedTuple):
    """A dtype of NumPy or torch, with the NumPy dtype in which its elements are stored."""

    stored: np.dtype
    torch_dtype: Any = None
    is_carried: bool = False  # NumPy lacks it, so `stored` is an integer of its size

    @property
    def is_number(self) -> bool:
        return self.stored.kind in "biufc"

    def details(self) -> tuple[Any, ...]:
        """`rebuild_tensor`'s last arguments."""
        return (self.torch_dtype,) if self.is_carried else ()

    def __str__(self) -> str:
        return str(self.torch_dtype or self.stored)


def element_type_for(dtype: Any) -> ElementType:
    if type(dtype).__module__ != "torch":
        stored = np.dtype(dtype)
        if stored.hasobject or stored.subdtype or not stored.itemsize:
            raise ArgumentError(f"dtype={printable(str(stored))} will not do: its items must have one size.")
        return ElementType(stored)
    import torch

    dense = as_dense(torch.empty(1, dtype=dtype, device="cpu"))
    if dense is None:
        raise ArgumentError(f"dtype={dtype} will not do: a quantized tensor needs a scale too.")
    return ElementType(dense.array.dtype, dtype, bool(dense.details))


def convert(
    part: np.ndarray, source: ElementType, target: ElementType, error: Callable[[str], Exception]
) -> np.ndarray:
    """`part` as a contiguous array of `target.stored`. Raises `error(text)` if a value does not fit."""
    needs_torch = source.is_carried or target.is_carried
    if source == target or (source.stored == target.stored and not needs_torch):
        return np.ascontiguousarray(part)
    is_same_kind_of_text = source.stored.kind == target.stored.kind and source.stored.kind in "SU"
    if is_same_kind_of_text and np.can_cast(part.dtype, target.stored):
        return part.astype(target.stored)
    drops_imaginary_part = source.stored.kind == "c" and target.stored.kind != "c"
    if not (source.is_number and target.is_number) or drops_imaginary_part:
        raise error(f"holds {source}, which cannot be converted to {target}. Leave dtype= out.")
    if needs_torch and len(part) > _MOST_ON_ONE_THREAD:
        starts = range(0, len(part), _MOST_ON_ONE_THREAD)
        return np.concatenate(
            [convert(part[at : at + _MOST_ON_ONE_THREAD], source, target, error) for at in starts]
        )
    values = _widened(part, source) if source.is_carried else part
    with np.errstate(all="ignore"):
        if target.is_carried:
            converted = _through_torch(values, target)
            wrong = _misfits(values, _widened(converted, target))
            if target.torch_dtype.is_floating_point and wrong is None:  # some 8-bit floats saturate
                limits = sys.modules["torch"].finfo(target.torch_dtype)
                largest = limits.max * (1 + limits.eps / 2)  # anything up to this rounds to the maximum
                wrong = np.isfinite(values) & (np.abs(values.astype(float)) > largest)
        else:
            converted = values.astype(target.stored)
            wrong = None if np.can_cast(values.dtype, target.stored) else _misfits(values, converted)
    if wrong is not None and wrong.any():
        raise error(f"holds the value {values[wrong][0]}, which {target} cannot hold. Choose a wider dtype.")
    return converted


def _misfits(values: np.ndarray, converted: np.ndarray) -> np.ndarray | None:
    """A mask of the values that wrapped around or overflowed, or None for none. Rounding does not count."""
    if converted.dtype.kind in "fc":
        infinite = ~np.isfinite(converted)
        return infinite & np.isfinite(values) if infinite.any() else None
    if converted.dtype.kind == "b":
        return None
    whole = np.trunc(values) if values.dtype.kind == "f" else values
    return (whole != converted) | ((whole < 0) != (converted < 0))  # type: ignore[no-any-return]


def _widened(part: np.ndarray, kind: ElementType) -> np.ndarray:
    """Elements of a dtype that NumPy lacks, as a NumPy dtype that holds every value exactly."""
    import torch

    tensor = rebuild_tensor(part.copy(), None, kind.torch_dtype)
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    return np.asarray(tensor.numpy())


def _through_torch(values: np.ndarray, kind: ElementType) -> np.ndarray:
    import torch

    dense = as_dense(torch.from_numpy(values.astype(values.dtype.newbyteorder("="))).to(kind.torch_dtype))
    assert dense is not None
    return dense.array
