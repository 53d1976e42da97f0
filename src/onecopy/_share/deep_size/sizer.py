"""Measures the memory that a value keeps alive: its Python objects, and its arrays' and tensors' buffers."""

import random
import types
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.shared_object import Collection, NodeBase, SharedObject
from onecopy._format.wire.ndarray import extent, lowest_address
from onecopy._share.adapters.registry import adapter_for, take_apart
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.arrays.file_backed import FileRegions
from onecopy._share.deep_size import walker
from onecopy._share.storage_rules import is_by_reference_type
from onecopy._shm.memory_map import mapping_at
from onecopy._util.optional import derives_from

_TENSOR_IN_C = 330  # the bytes of a tensor's TensorImpl and StorageImpl
_NOT_DATA = (type, types.CodeType, types.FrameType, types.NoneType, bool, np.dtype, SharedObject, NodeBase)


@dataclass
class Sums:
    """What one value keeps alive. Sizes are in bytes, and all are floats because samples are scaled up."""

    count: float = 0.0  # the number of Python objects
    size: float = 0.0  # of those objects
    touched: float = 0.0  # the bytes around reference counts, which reading writes to
    dicts: float = 0.0  # what pickling adds, by giving instances a real `__dict__`
    packed: float = 0.0  # the rough size in onecopy's format
    arrays: float = 0.0  # the private memory under arrays
    pickled: float = 0.0  # what pickle makes of the arrays
    mapped: float = 0.0  # the arrays that lie on files
    tensors: float = 0.0  # the private memory under tensors
    storages: float = 0.0  # the number of tensor storages
    writable: float = 0.0  # the number of things that reading may write to, for other processes to see
    pinned: float = 0.0  # tensors in CUDA's pinned memory; only audit() fills it in
    hash_table: float = 0.0  # what a pandas index builds for lookups; only audit() fills it in

    @property
    def private_bytes(self) -> int:
        return int(self.size + self.arrays + self.tensors)

    def copy(self) -> "Sums":
        return Sums(**vars(self))

    def add(self, other: "Sums") -> None:
        fields = vars(self)
        for name, value in vars(other).items():
            fields[name] += value

    def scale_growth(self, before: "Sums", factor: float) -> None:
        """Multiply by `factor` all that has been added since `before` was copied."""
        fields = vars(self)
        for name, earlier in vars(before).items():
            fields[name] += (factor - 1) * (fields[name] - earlier)


def is_data(cls: type) -> bool:
    return not issubclass(cls, _NOT_DATA) and not is_by_reference_type(cls)


def _is_polars_table(cls: type) -> bool:
    return derives_from(cls, "polars", "DataFrame") or derives_from(cls, "polars", "Series")


def buffers_of(obj: Any) -> list[Any]:
    """The arrays under an object of Arrow's, pandas' or polars', without copying them."""
    taken = take_apart(obj)
    return [] if taken is None else list(taken.parts[1:])  # the first part is the pickled skeleton


class Sizer:
    """Measures values in turn. Each object and each buffer counts for the first value that leads to it."""

    def __init__(self) -> None:
        self._walker = walker.Walker(self._classify, self)
        self._regions = FileRegions()
        self._buffers: set[int] = set()
        self._alive: list[object] = []  # so that no address is met twice
        self._sums = Sums()
        self._sample_starts: list[Sums] = []  # the sums as they were when each open sample began

    def close(self) -> None:
        """Drop all references, or the cycle with its walker would keep the data until a collection."""
        vars(self).clear()

    def set_aside(self, obj: object) -> None:
        """Leave `obj` out of every other value's sums. It counts only when it is passed to `sums_of`."""
        self._alive.append(obj)
        self._walker.set_aside(obj)

    def sums_of(self, obj: object) -> Sums:
        """Measure all that `obj` leads to and that no earlier value did."""
        self._alive.append(obj)
        sums = self._sums = Sums()
        count, size, touched, dicts, packed = self._walker.add(obj)
        sums.count += count
        sums.size += size
        sums.touched += touched
        sums.dicts += dicts
        sums.packed += packed
        return sums

    def begin_sample(self) -> None:
        self._sample_starts.append(self._sums.copy())

    def end_sample(self, factor: float) -> None:
        self._sums.scale_growth(self._sample_starts.pop(), factor)

    def _classify(self, obj: Any) -> int:
        """Tell the walker how to treat the instances of this object's class."""
        cls: Any = type(obj)
        if issubclass(cls, (np.ndarray, types.FunctionType, types.BuiltinMethodType)) or is_tensor_type(cls):
            return walker.DELEGATED
        if is_by_reference_type(cls):
            reading_writes_nothing = cls is object or issubclass(cls, (NodeBase, Collection))
            if not reading_writes_nothing:
                self._sums.writable += 1
        if not is_data(cls) or issubclass(cls, types.ModuleType) or cls.__module__ in libraries.LEAD_OUTSIDE:
            return walker.IGNORED
        if adapter_for(cls).size or library_of(cls) == "pyarrow" or _is_polars_table(cls):
            return walker.DELEGATED
        if cls.__sizeof__ is not object.__sizeof__ and not isinstance(cls.__sizeof__, types.FunctionType):
            return walker.SIZED
        if cls.__dictoffset__:
            return walker.WITH_DICT
        return walker.SIZED if cls.__itemsize__ else walker.PLAIN

    def measure(self, obj: Any) -> list[Any]:
        """Count an object that the walker delegates, and return its parts that are still to be walked."""
        cls, parts = type(obj), []
        if cls is types.FunctionType:  # not its globals
            parts = [*(obj.__closure__ or ()), obj.__defaults__]
        elif cls is types.BuiltinMethodType:
            is_global = obj.__self__ is getattr(random.random, "__self__", None)  # the loader seeds that one
            parts = [] if is_global or isinstance(obj.__self__, types.ModuleType) else [obj.__self__]
        elif issubclass(cls, np.ndarray):
            parts = self._add_array(np.asarray(obj))
        elif is_tensor_type(cls):
            self._add_tensor(obj)
        elif size := adapter_for(cls).size:
            self._sums.arrays += size(obj)
            self._sums.pickled += size(obj)
        elif not (parts := buffers_of(obj)) and _is_polars_table(cls):
            self._sums.arrays += obj.estimated_size()
            self._sums.pickled += obj.estimated_size()
        self._alive += [part for part in parts if type(part) is np.ndarray]
        return parts

    def _is_new_buffer(self, address: int) -> bool:
        is_new = address not in self._buffers
        self._buffers.add(address)
        return is_new

    def _add_array(self, array: np.ndarray) -> list[Any]:
        sums = self._sums
        sums.size += 16 * array.ndim + 16
        if not array.size:
            return []
        if (mapping := mapping_at(lowest_address(array))) is not None:
            if mapping.shared:
                sums.writable += 1
            return []
        sums.pickled += array.nbytes
        if self._regions.contain(array):
            if array.flags.writeable:
                sums.writable += 1
            sums.mapped += array.nbytes
            return []
        base: Any = array
        while (inner := getattr(base, "base", None)) is not None and hasattr(inner, "__array_interface__"):
            base = inner
        low, _, high = extent(base if isinstance(base, np.ndarray) else array)
        if self._is_new_buffer(low):
            sums.arrays += high - low
        return [array.reshape(-1)] if array.dtype.kind == "O" else []

    def _add_tensor(self, tensor: Any) -> None:
        sums = self._sums
        sums.size += _TENSOR_IN_C
        sums.touched += _TENSOR_IN_C
        with suppress(RuntimeError, NotImplementedError):  # it has no storage that can be seen
            if not tensor.is_cpu:
                return
            if not str(tensor.layout).endswith("strided"):
                sums.tensors += 3 * tensor.detach().to_sparse().coalesce().values().nbytes
                return
            storage = tensor.untyped_storage()
            if (mapping := mapping_at(storage.data_ptr())) is not None:
                if mapping.shared:
                    sums.writable += 1
            elif storage.nbytes() and self._is_new_buffer(storage.data_ptr()):
                sums.storages += 1
                if storage.is_shared():
                    sums.writable += 1
                else:
                    sums.tensors += storage.nbytes()
                self._note_storage(tensor, storage.nbytes())

    def _note_storage(self, tensor: Any, size: int) -> None:
        """A hook for subclasses, called once for each tensor storage."""
