"""The writer's rules for share(): what is held by reference, and how other libraries' arrays are stored."""

import mmap
from typing import Any

import numpy as np

from onecopy._format.pytypes.kinds import ByReference, Elsewhere, library_of
from onecopy._format.pytypes.provenance import Provenance
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._format.read.source import Source
from onecopy._format.wire.ndarray import extent, lowest_address
from onecopy._share.adapters.base import TakenApart
from onecopy._share.adapters.registry import adapter_for, take_apart_to_move
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.array_types import is_array_type, is_tensor_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.arrays.file_backed import FileRegions
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.lost import Lost
from onecopy._shm.memory_map import MemoryMap, mapping_at
from onecopy._shm.segment import Segment
from onecopy.errors import LostError


def is_of_multiprocessing(cls: type) -> bool:
    return any(library_of(base) == "multiprocessing" for base in cls.__mro__)


def is_by_reference_type(cls: type) -> bool:
    """Whether a copy of an instance would be useless, as for shared memory, its locks, and sentinels."""
    return (
        cls is object
        or issubclass(cls, (SharedObject, NodeBase, StandIn, Lost, mmap.mmap))
        or is_of_multiprocessing(cls)
    )


def _is_ctypes_type(cls: type) -> bool:
    return any(base.__module__ == "_ctypes" for base in cls.__mro__)


class SharingRules:
    """The `Rules` of one call of share(). It caches what it learns of the process's memory meanwhile."""

    is_exact = False
    keeps_writes_private = False  # whether a memmap's receiver must not write to its file

    def __init__(self, notes_memmaps: bool = True, provenance: Provenance | None = None) -> None:
        """A dry run passes `notes_memmaps=False`, since a noted memmap travels by reference for good."""
        self._notes_memmaps, self._provenance = notes_memmaps, provenance
        self.classes: set[type] = set()  # of the instances that the weigher or the writer has met
        self.has_inexact_copies = False  # whether an adapter's reduction was used beyond its voucher
        self._adapters_memo: dict[int, Any] = {}
        self._regions = FileRegions()
        self._written_pages: dict[MemoryMap, WrittenPages] = {}
        self._sources: dict[Segment, Source] = {}

    def take_apart(self, obj: Any) -> TakenApart | None:
        return take_apart_to_move(obj, self._adapters_memo)

    def adapts(self, cls: type) -> bool:
        self.classes.add(cls)
        if is_array_type(cls) or is_by_reference_type(cls) or _is_ctypes_type(cls):
            return True
        adapter = adapter_for(cls)
        return any((adapter.size, adapter.weight, adapter.reduce_whole))

    def holds_data(self, cls: type) -> bool:
        return adapter_for(cls).holds_data

    def array_bytes(self, obj: Any) -> int:
        dense = as_dense(obj)
        if dense is not None:
            return dense.array.nbytes
        adapter = adapter_for(type(obj))
        size = adapter.size or adapter.weight
        return 0 if size is None else size(obj)

    def adapt(self, obj: Any) -> ByReference | Elsewhere | tuple[Any, ...] | None:
        cls = type(obj)
        if cls is np.ndarray:
            return self._adapt_view(obj, obj)
        dense = as_dense(obj)
        if dense is None:
            return ByReference(obj) if self.is_shared(obj) else self._reduce_whole(obj)
        if mapping_at(lowest_address(dense.array)) is None and self._is_on_a_file(dense.array):
            return self._adapt_view(obj, dense.array)
        return dense.reduction()

    def _reduce_whole(self, obj: Any) -> tuple[Any, ...] | None:
        adapter = adapter_for(type(obj))
        if adapter.reduce_whole is None:
            return None
        if adapter.voucher and adapter.voucher.covers and not adapter.voucher.covers(obj):
            self.has_inexact_copies = True
        return adapter.reduce_whole(obj)

    def _adapt_view(self, obj: Any, array: np.ndarray) -> ByReference | Elsewhere | tuple[Any, ...] | None:
        """How to store an array that lies in shared memory or on a file. None means that it is copied."""
        low, first, high = extent(array)
        if low == high:
            return None
        if (mapping := mapping_at(low)) is not None:
            if mapping.shared:
                return ByReference(obj)
            return self._adapt_private_view(mapping, low, first, high)
        if not self._is_on_a_file(array):
            return None
        root = memmaps.root_of(array)
        if root is None or root is obj or type(obj) not in (np.ndarray, np.memmap):
            return ByReference(obj)
        return memmaps.view_of, (ByReference(root), *memmaps.geometry(obj, lowest_address(root)))

    def _adapt_private_view(self, mapping: MemoryMap, low: int, first: int, high: int) -> Elsewhere | None:
        if self._written_in(mapping).within(low - mapping.address, high - mapping.address):
            return None
        if mapping.segment not in self._sources:
            self._sources[mapping.segment] = Source(mapping.segment.buffer, mapping.segment)
        return Elsewhere(self._sources[mapping.segment], first - mapping.address + mapping.offset)

    def _written_in(self, mapping: MemoryMap) -> WrittenPages:
        if mapping not in self._written_pages:
            self._written_pages[mapping] = WrittenPages(mapping)
        return self._written_pages[mapping]

    def is_shared(self, obj: Any) -> bool:
        """Whether `obj` lies in shared memory, on a file or on a device already."""
        cls = type(obj)
        if not is_array_type(cls):
            return is_by_reference_type(cls) or (_is_ctypes_type(cls) and hasattr(obj, "_wrapper"))
        if isinstance(obj, np.ndarray):
            return self._is_on_a_file(obj)
        if (dense := as_dense(obj)) is not None:
            return self._is_on_a_file(dense.array)
        from onecopy._share.arrays import tensors

        return is_tensor_type(cls) and tensors.is_on_a_device(obj)

    @staticmethod
    def is_view_by_position(array: np.ndarray) -> bool:
        """Whether `array` is a view that can be stored as its place in onecopy's memory or in a memmap."""
        root = memmaps.root_of(array)
        return mapping_at(lowest_address(array)) is not None or (root is not None and root is not array)

    def _is_on_a_file(self, array: np.ndarray) -> bool:
        """Whether `array` lies on a file, which to the kernel every kind of shared memory is.

        A memmap is also noted, so that it can travel as a reference to its file.
        """
        is_on_a_file = self._regions.contain(array)
        if is_on_a_file and self._notes_memmaps and (root := memmaps.root_of(array)) is not None:
            memmaps.remember(root, str(self._regions.file_of(array)), self.keeps_writes_private)
            memmaps.note_sharer(root, self._provenance)
        return is_on_a_file


def reduction_by_value(obj: Any) -> tuple[Any, ...] | None:
    """The reduction that copies an array or an adapted object, wherever it lies. None if none is needed."""
    cls = type(obj)
    if cls is Lost:
        raise LostError(obj.reason)
    if cls is np.memmap:
        return np.asarray, (np.asarray(obj),)
    if reduce_whole := adapter_for(cls).reduce_whole:
        return reduce_whole(obj)
    dense = None if cls is np.ndarray else as_dense(obj)
    return None if dense is None else dense.reduction()
