"""Takes an object apart by pickling it without its arrays and buffers, so no private name is needed."""

import gc
import io
import pickle
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.wire.ndarray import is_plain, lowest_address
from onecopy._share.adapters.base import TakenApart
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.buffer_sets import BufferSet
from onecopy._shm.memory_map import mapping_at

Reducer = Callable[[Any], Any]
_LEAVES = frozenset({str, bytes, int, float, bool, type(None), FunctionType})


class _Pickler(pickle.Pickler):
    """Pickles an object's skeleton. Arrays, buffers and shared objects go to `parts`, and leave a number."""

    def __init__(self, file: io.BytesIO, extra_parts: Iterable[object], reduce: Reducer | None) -> None:
        super().__init__(file, 5)
        self.parts: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._extra_ids = set(map(id, extra_parts))
        self._alive: list[object] = []  # so that no id is reused
        self.buffer_set = BufferSet()
        if reduce is not None:
            self.reducer_override = reduce  # type: ignore[method-assign]

    def persistent_id(self, obj: Any) -> tuple[int, bool] | None:
        cls = type(obj)
        is_buffer = cls is pickle.PickleBuffer
        is_array = cls is np.ndarray and is_plain(obj)
        if not (is_buffer or is_array or issubclass(cls, SharedObject) or id(obj) in self._extra_ids):
            return None
        if id(obj) not in self._numbers:
            self._numbers[id(obj)] = len(self.parts)
            self._alive.append(obj)
            self.parts.append(self.buffer_set.add(obj.raw()) if is_buffer else obj)
        return self._numbers[id(obj)], is_buffer


class _Unpickler(pickle.Unpickler):
    """Unpickles a skeleton, and puts `parts` in the places of their numbers."""

    parts: tuple[Any, ...]

    def persistent_load(self, pid: tuple[int, bool]) -> Any:
        number, is_buffer = pid
        return memoryview(self.parts[number]) if is_buffer else self.parts[number]


def take_apart(obj: Any, extra_parts: Iterable[object] = (), reduce: Reducer | None = None) -> TakenApart:
    """Split `obj` into a pickled skeleton, which is the first part, and its arrays and buffers.

    `extra_parts` are further objects that are to be parts. `reduce` overrides pickling that would copy.
    """
    skeleton = io.BytesIO()
    pickler = _Pickler(skeleton, extra_parts, reduce)
    pickler.dump(obj)
    return TakenApart(rebuild, (skeleton.getvalue(), *pickler.parts))


def rebuild(skeleton: bytes, *parts: Any) -> Any:
    unpickler = _Unpickler(io.BytesIO(skeleton))
    unpickler.parts = parts
    return unpickler.load()


def may_be_shared(obj: Any) -> bool:
    """Whether `obj` leads to shared memory. It follows references, which is far cheaper than pickling."""
    pending, seen = [obj], set()
    while pending:
        part = pending.pop()
        cls = type(part)
        if cls in _LEAVES or id(part) in seen or issubclass(cls, (type, ModuleType)):
            continue
        seen.add(id(part))
        if issubclass(cls, (SharedObject, NodeBase)):
            return True
        if issubclass(cls, np.ndarray):
            addresses: Iterable[int] = [lowest_address(part)]
        elif find_addresses := adapter_for(cls).addresses:
            addresses = find_addresses(part)
        else:
            pending += gc.get_referents(part)
            continue
        if any(mapping_at(address) is not None for address in addresses):
            return True
    return False
