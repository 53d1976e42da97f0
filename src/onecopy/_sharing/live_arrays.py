"""Arrays on live segments: how they arrive in another process, and how torch is kept from copying them."""

from functools import cache, wraps
from typing import Any

import numpy as np

from onecopy._codec.arrays import array_at
from onecopy._segment.mapping import mapping_at
from onecopy._segment.segment import Segment


def live_view(segment: Segment, first: int, with_torch: bool, *geometry: Any) -> np.ndarray:
    shape, strides, dtype, writeable = geometry
    if with_torch:
        guard_storages()
    mapping = segment.shared()
    return array_at(mapping.address + first, shape, strides, dtype, mapping, writeable)


@cache
def guard_storages() -> None:
    """`share_memory_()` would move the tensor to a copy in /dev/shm, which other processes do not see."""
    import torch

    def is_live(storage: Any) -> bool:
        mapping = mapping_at(storage.data_ptr()) if storage.device.type == "cpu" else None
        return mapping is not None and mapping.shared

    storages: Any = torch.UntypedStorage
    share_memory, is_shared = storages.share_memory_, storages.is_shared
    storages.share_memory_ = wraps(share_memory)(
        lambda self, *args, **kwargs: self if is_live(self) else share_memory(self, *args, **kwargs)
    )
    storages.is_shared = wraps(is_shared)(lambda self: is_live(self) or is_shared(self))
