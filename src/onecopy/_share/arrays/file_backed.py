"""Tells whether an array lies on a file, which to the kernel is also every kind of shared memory."""

import mmap
import os
from bisect import bisect_right
from typing import Any

import numpy as np

from onecopy._format.wire.ndarray import extent, lowest_address
from onecopy._os import procfs
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.pinned_mapping import is_pinned


class FileRegions:
    """The address ranges at which this process maps files. They are read once, at the first question."""

    # Not `cached_property`, whose one lock a child that is forked meanwhile would wait for.
    _regions: list[procfs.Region] | None = None

    def contain(self, array: np.ndarray) -> bool:
        low, _, high = extent(array)
        is_borrowed = low < high and not array.flags.owndata
        return (
            is_borrowed and self.file_of(array) is not None and not is_pinned(low)
        )  # a ring's record is a copy

    def file_of(self, array: np.ndarray) -> str | None:
        """The file's path, which may be empty, or None for private memory."""
        self._regions = self._regions or procfs.file_regions()
        if self._regions is None:
            return _file_by_owner(array)
        address = lowest_address(array)
        at = bisect_right(self._regions, address, key=lambda region: region.start) - 1
        return self._regions[at].path if at >= 0 and address < self._regions[at].end else None


def _file_by_owner(array: np.ndarray) -> str | None:
    """`FileRegions.file_of` for systems without /proc: it asks the objects that own the memory."""
    if (root := memmaps.root_of(array)) is not None:
        return os.fspath(root.filename or "")
    if mapping_at(lowest_address(array)) is not None:
        return ""
    owner: Any = array
    while owner is not None:
        if isinstance(owner, mmap.mmap) or hasattr(owner, "_wrapper"):  # the latter is an mp.Array's
            return ""
        if is_tensor_type(type(owner)):
            return "" if owner.is_shared() else None
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return None
