"""The memory that a value keeps alive: its Python objects, and what lies under its arrays and tensors."""

import random
import types
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.shared_object import Collection, NodeBase, SharedObject
from onecopy._format.wire.ndarray import extent, lowest_address
from onecopy._share.adapters.registry import adapter_for, take_apart
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.arrays.file_backed import Regions
from onecopy._share.deep_size import walker
from onecopy._share.storage_rules import is_shared_type
from onecopy._shm.memory_map import mapping_at

Sums = defaultdict[str, float]

_TENSOR_IN_C = 330  # its TensorImpl and StorageImpl
_NOT_DATA = (type, types.CodeType, types.FrameType, types.NoneType, bool, np.dtype, SharedObject, NodeBase)


def private_bytes(sums: Sums) -> int:
    return int(sums["size"] + sums["arrays"] + sums["tensors"])


def is_data(cls: type) -> bool:
    return not issubclass(cls, _NOT_DATA) and not is_shared_type(cls)


def buffers_of(obj: Any) -> list[Any]:
    """The arrays under an object of Arrow's or pandas', without copying them."""
    taken = take_apart(obj)
    return [] if taken is None else list(taken[1][1:])


class Sizer:
    """Each object and each buffer counts for the first value that leads to it."""

    def __init__(self) -> None:
        self._tally = walker.Walker(self._classify, self)
        self._regions = Regions()
        self._buffers: set[int] = set()
        self._alive: list[object] = []  # so that no address is met twice
        self._sums = Sums(float)
        self._marks: list[dict[str, float]] = []

    def close(self) -> None:
        """It is in a cycle with its tally, and must not keep the data until the next collection."""
        vars(self).clear()

    def set_aside(self, obj: object) -> None:
        self._alive.append(obj)
        self._tally.set_aside(obj)

    def sums_of(self, obj: object) -> Sums:
        """Sizes in bytes, and counts, by these names:

        count, size, touched, dicts and packed, as `Walker` gives them;
        arrays, the private memory under arrays; pickled, what pickle makes of them; mapped, those on files;
        tensors, the private memory under tensors; storages, their number;
        and live, the number of things that reading may write to for other processes to see.
        """
        self._alive.append(obj)
        sums = self._sums = Sums(float)
        names = "count", "size", "touched", "dicts", "packed"
        for name, value in zip(names, self._tally.add(obj), strict=True):
            sums[name] += value
        return sums

    def begin(self) -> None:
        self._marks.append(dict(self._sums))

    def end(self, factor: float) -> None:
        before, sums = self._marks.pop(), self._sums
        for name in sums:
            sums[name] += (factor - 1) * (sums[name] - before.get(name, 0))

    def _classify(self, obj: Any) -> int:
        cls: Any = type(obj)
        if issubclass(cls, (np.ndarray, types.FunctionType, types.BuiltinMethodType)) or is_tensor_type(cls):
            return walker.NOTED
        if is_shared_type(cls):
            is_fixed = cls is object or issubclass(cls, (NodeBase, Collection))
            self._sums["live"] += not is_fixed
        if not is_data(cls) or issubclass(cls, types.ModuleType) or cls.__module__ in libraries.LEAD_OUTSIDE:
            return walker.IGNORED
        if adapter_for(cls).size or library_of(cls) == "pyarrow":
            return walker.NOTED
        if cls.__sizeof__ is not object.__sizeof__ and not isinstance(cls.__sizeof__, types.FunctionType):
            return walker.SIZED
        return walker.WITH_DICT if cls.__dictoffset__ else walker.SIZED if cls.__itemsize__ else walker.PLAIN

    def add(self, obj: Any) -> list[Any]:
        """Returns the parts that are still to be walked."""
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
            self._sums["arrays"] += size(obj)
            self._sums["pickled"] += size(obj)
        else:
            parts = buffers_of(obj)
        self._alive += [part for part in parts if type(part) is np.ndarray]
        return parts

    def _is_first(self, address: int) -> bool:
        is_first = address not in self._buffers
        self._buffers.add(address)
        return is_first

    def _add_array(self, array: np.ndarray) -> list[Any]:
        sums = self._sums
        sums["size"] += 16 * array.ndim + 16
        if not array.size:
            return []
        if (mapping := mapping_at(lowest_address(array))) is not None:
            sums["live"] += mapping.shared
            return []
        sums["pickled"] += array.nbytes
        if self._regions.holds(array):
            sums["live"] += array.flags.writeable
            sums["mapped"] += array.nbytes
            return []
        base: Any = array
        while (inner := getattr(base, "base", None)) is not None and hasattr(inner, "__array_interface__"):
            base = inner
        low, _, high = extent(base if isinstance(base, np.ndarray) else array)
        if self._is_first(low):
            sums["arrays"] += high - low
        return [array.reshape(-1)] if array.dtype.kind == "O" else []

    def _add_tensor(self, tensor: Any) -> None:
        sums = self._sums
        sums["size"] += _TENSOR_IN_C
        sums["touched"] += _TENSOR_IN_C
        with suppress(RuntimeError, NotImplementedError):  # it has no storage that can be seen
            if not tensor.is_cpu:
                return
            if not str(tensor.layout).endswith("strided"):
                sums["tensors"] += 3 * tensor.detach().to_sparse().coalesce().values().nbytes
                return
            storage = tensor.untyped_storage()
            if (mapping := mapping_at(storage.data_ptr())) is not None:
                sums["live"] += mapping.shared
            elif storage.nbytes() and self._is_first(storage.data_ptr()):
                sums["storages"] += 1
                sums["live"] += storage.is_shared()
                sums["tensors"] += 0 if storage.is_shared() else storage.nbytes()
                self._note_storage(tensor, storage.nbytes())

    def _note_storage(self, tensor: Any, size: int) -> None:
        """Called once for each."""
