"""Sends arrays on writable segments to other processes, and keeps torch from copying them."""

from functools import wraps
from typing import Any

import numpy as np

from onecopy._format.wire.ndarray import array_at, extent
from onecopy._hooks import Patch, patch
from onecopy._shm.memory_map import MemoryMap, mapping_at
from onecopy._shm.segment import Segment
from onecopy._transport.segment_handles import Reduced, or_lost

_is_torch_patched = False


def reduce_writable_view(array: np.ndarray, mapping: MemoryMap) -> Reduced:
    """The handle for an array that lies on this shared mapping."""
    first = extent(array).first - mapping.address
    geometry = array.shape, array.strides, array.dtype, array.flags.writeable
    return or_lost, (_writable_view, mapping.segment, first, _is_torch_patched, *geometry)


def _writable_view(
    segment: Segment,
    first: int,
    with_torch: bool,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype,
    writeable: bool,
) -> np.ndarray:
    if with_torch:
        guard_storages()
    mapping = segment.shared()
    return array_at(mapping.address + first, shape, strides, dtype, mapping, writeable)


def guard_storages() -> None:
    """Patch torch to treat a storage on a writable segment as already shared.

    Otherwise `share_memory_()` would move the tensor to a copy in /dev/shm, which other processes do not see.
    """
    global _is_torch_patched
    if _is_torch_patched:
        return
    import torch

    def is_on_writable_segment(storage: Any) -> bool:
        mapping = mapping_at(storage.data_ptr()) if storage.device.type == "cpu" else None
        return mapping is not None and mapping.shared

    storages: Any = torch.UntypedStorage
    stock_share_memory, stock_is_shared = storages.share_memory_, storages.is_shared

    @wraps(stock_share_memory)
    def share_memory(storage: Any, *args: Any, **kwargs: Any) -> Any:
        return storage if is_on_writable_segment(storage) else stock_share_memory(storage, *args, **kwargs)

    @wraps(stock_is_shared)
    def is_shared(storage: Any) -> Any:
        return is_on_writable_segment(storage) or stock_is_shared(storage)

    patch(Patch.TORCH_SHARE_MEMORY, storages, "share_memory_", share_memory)
    patch(Patch.TORCH_SHARE_MEMORY, storages, "is_shared", is_shared)
    _is_torch_patched = True
