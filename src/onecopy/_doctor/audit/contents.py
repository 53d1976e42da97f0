"""Inspects one part of a dataset: its sizes, and anything in it that will not reach a worker intact."""

import pickle
import sys
import types
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.lazy.stores import stores_of
from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.shared_object import Collection, NodeBase, SharedObject
from onecopy._format.wire.ndarray import extent
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.deep_size import walker
from onecopy._share.deep_size.sizer import Sizer, Sums, is_data
from onecopy._share.storage_rules import is_of_multiprocessing
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.segment import any_open
from onecopy._util.messages import type_text
from onecopy._util.rng_state import is_generator_type

_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_PICKLING_HOOKS = "__getstate__", "__reduce__", "__reduce_ex__"


class SharedPlace(NamedTuple):
    """Where a value lies in shared memory."""

    segment: str
    start: int
    end: int  # at the latest


@dataclass
class Contents:
    """What an `Inspector` found in one value."""

    sums: Sums
    unpicklable: str  # a description of something in it that pickle refuses, or ""
    generator: str  # the type of a random generator in it, or ""
    forked_lock: str  # the type of a multiprocessing object in it that only fork can pass on, or ""
    shared: set[SharedPlace]
    on_files: float  # the bytes of its memmaps
    rebuilt: int = 0  # the bytes that an import builds again, of a variable that has moved
    lookup: int = 0  # the bytes of the table that share() would put in place of an index's hash table

    def add(self, other: "Contents") -> None:
        self.sums.add(other.sums)
        self.unpicklable = self.unpicklable or other.unpicklable
        self.generator = self.generator or other.generator
        self.forked_lock = self.forked_lock or other.forked_lock
        self.shared |= other.shared
        self.on_files += other.on_files
        self.rebuilt += other.rebuilt
        self.lookup += other.lookup


def _has_a_forked_lock(obj: Any, depth: int = 3) -> bool:
    """Whether a multiprocessing object was made in the fork context, whose semaphores have no names."""
    attributes = attributes_of(obj)
    if "_semlock" in attributes:
        return getattr(attributes["_semlock"], "name", "") is None
    inner = (each for each in attributes.values() if is_of_multiprocessing(type(each)))
    return depth > 0 and any(_has_a_forked_lock(each, depth - 1) for each in inner)


def _place_of_lazy(obj: Any) -> SharedPlace | None:
    if issubclass(type(obj), SharedObjectArray):
        obj = obj._cells
    store = next(stores_of(obj), None)
    if store is None or store.segment is None:
        return None
    handle = obj._handle() if issubclass(type(obj), Collection) else None
    start = handle.place[0] if handle is not None and handle.origin is store and handle.place else 0
    return SharedPlace(store.segment.name, start, store.segment.size)


def _place_of_array(array: np.ndarray) -> SharedPlace | None:
    low, _, high = extent(array)
    if low == high or (mapping := mapping_at(low)) is None:
        return None
    start = low - mapping.address + mapping.offset
    return SharedPlace(mapping.segment.name, start, start + high - low)


def has_pickling_hooks(cls: type) -> bool:
    """Whether the class has pickling hooks written in Python, which may leave out anything."""
    return any(isinstance(getattr(cls, name, None), types.FunctionType) for name in _PICKLING_HOOKS)


def _is_importable(obj: Any) -> bool:
    if obj.__module__ == "__main__" and not hasattr(sys.modules["__main__"], "__file__"):
        return False  # it was defined in a notebook
    try:
        pickle.dumps(obj)
    except Exception:
        return False
    return True


def _why_unpicklable(obj: Any) -> str:
    """Describe `obj` if pickle would refuse it, and otherwise return "".

    The user's own hooks are never run, because they may change the object.
    """
    cls: Any = type(obj)
    may_hold_open_files = library_of(cls) in libraries.HOLD_OPEN_FILES
    if has_pickling_hooks(cls) and not may_hold_open_files:
        return ""
    has_python_init = isinstance(vars(cls).get("__init__"), types.FunctionType)
    if cls.__flags__ & _HEAP_TYPE and has_python_init and not may_hold_open_files:
        return "" if _is_importable(cls) else f"a {type_text(obj)}, whose class another process cannot import"
    try:
        cls.__reduce_ex__(obj, 4)
    except Exception:
        return f"a {type_text(obj)}"
    return ""


class Inspector(Sizer):
    """A `Sizer` that also notes what is shared, pinned or random, and what cannot reach a spawned worker."""

    def contents_of(self, obj: object) -> Contents:
        self._unpicklable = self._generator = self._forked_lock = ""
        self._shared: set[SharedPlace | None] = set()
        self._has_pandas = False  # its objects hold weak references, which its pickling hooks leave out
        sums = self.sums_of(obj)
        unpicklable = "" if self._has_pandas else self._unpicklable
        shared = set(filter(None, self._shared))
        return Contents(sums, unpicklable, self._generator, self._forked_lock, shared, sums.mapped)

    def _classify(self, obj: Any) -> int:
        cls = type(obj)
        if library_of(cls) == "pandas":
            self._has_pandas = True
        if is_generator_type(cls):
            self._generator = type_text(obj)
            return walker.IGNORED
        if (
            is_data(cls)
            and not is_array_type(cls)
            and cls not in (types.FunctionType, types.BuiltinMethodType)
        ):
            self._unpicklable = self._unpicklable or _why_unpicklable(obj)
        treatment = super()._classify(obj)
        is_looked_at = issubclass(cls, (SharedObject, NodeBase)) or is_of_multiprocessing(cls)
        return walker.DELEGATED if is_looked_at else treatment

    def measure(self, obj: Any) -> list[Any]:
        if issubclass(type(obj), (SharedObject, NodeBase)):
            self._shared.add(_place_of_lazy(obj))
            return []
        if is_of_multiprocessing(type(obj)):
            if not self._forked_lock and _has_a_forked_lock(obj):
                self._forked_lock = type_text(obj)
            return []
        adapter = adapter_for(type(obj))
        if adapter.size and adapter.reduce_whole:  # a molecule, which is far smaller as a record
            self._sums.size += adapter.size(obj)
            self._sums.packed += sum(map(sys.getsizeof, adapter.reduce_whole(obj)[1]))
            return []
        if any_open() and is_array_type(type(obj)) and (dense := as_dense(obj)) is not None:
            self._shared.add(_place_of_array(dense.array))
        if type(obj) is types.FunctionType and not self._unpicklable and not _is_importable(obj):
            is_lambda = obj.__name__ == "<lambda>"
            self._unpicklable = "a lambda" if is_lambda else "a function that another process cannot import"
        return super().measure(obj)

    def _note_storage(self, tensor: Any, size: int) -> None:
        if tensor.is_pinned():
            self._sums.pinned += size
        if not tensor.is_leaf:
            self._unpicklable = "a tensor that has a gradient function, which .detach() drops"
