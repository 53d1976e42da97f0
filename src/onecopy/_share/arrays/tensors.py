"""Views torch tensors as ndarrays. It is imported once a tensor has been met."""

import sys

import numpy as np
import torch

from onecopy._format.pytypes.kinds import keeps_hooks_of
from onecopy._format.pytypes.rebuilders import rebuild_tensor
from onecopy._format.wire.ndarray import array_at
from onecopy._share.arrays.array_types import DenseArray, has_slots

_IN_NUMPY = {
    getattr(torch, name): np.dtype(name)
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_CARRIERS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}  # integers for dtypes that NumPy lacks


def _is_ordinary_class(cls: type[torch.Tensor]) -> bool:
    if cls is torch.Tensor or cls is torch.nn.Parameter:
        return True
    return (
        cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and keeps_hooks_of(cls, torch.Tensor)
        and not has_slots(cls)
    )


def as_dense(tensor: torch.Tensor) -> DenseArray | None:
    cls = type(tensor)
    if not _is_ordinary_class(cls):
        return None
    plain = tensor if cls is torch.Tensor else torch.Tensor.as_subclass(tensor, torch.Tensor)
    if not plain.is_cpu or plain.layout is not torch.strided or plain.is_quantized or plain.is_nested:
        return None
    if plain.is_conj() or plain.is_neg():
        plain = plain.resolve_conj().resolve_neg()
    address, size, shape = plain.data_ptr(), plain.element_size(), tuple(plain.shape)
    if (address == 0 and plain.numel()) or any(getattr(plain, "names", ())):
        return None
    # Not `.numpy()`: that would stop the original's storage from being resized, for good.
    dtype = _IN_NUMPY.get(plain.dtype)
    array = array_at(
        address, shape, [stride * size for stride in plain.stride()], dtype or _CARRIERS[size], plain
    )
    details: tuple[object, ...] = (None if dtype else plain.dtype, cls, tensor.requires_grad)
    if cls is torch.Tensor and not tensor.requires_grad:
        details = () if dtype else (plain.dtype,)
    state = tensor.__getstate__() if hasattr(cls, "__getstate__") else vars(tensor)
    return DenseArray(array, rebuild_tensor, dict(state) if state else None, details)  # type: ignore[call-overload]


def is_on_a_device(tensor: torch.Tensor) -> bool:
    """Whether its data is on a device other than the CPU."""
    return not tensor.is_cpu and not tensor.is_meta


def _count_references_from_views() -> int:
    base = torch.empty(1, device="cpu")
    alone = sys.getrefcount(base)
    view = base[:]
    return sys.getrefcount(base) - alone if view is not base else 0


def references_from_torch(tensor: torch.Tensor) -> int:
    """Recent versions of torch hold one reference to a tensor while C++ does, as for the base of a view."""
    holders = torch.Tensor._use_count(tensor)  # type: ignore[attr-defined]  # Probe.TENSOR_USE_COUNT
    return _REFERENCES_FROM_VIEWS if holders > 1 else 0


with torch.inference_mode(False):
    _REFERENCES_FROM_VIEWS = _count_references_from_views()
