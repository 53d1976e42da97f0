"""Pickles a shared result for processes that may not exist yet. Segments go by name, with no keep-alive."""

import io
import pickle
from functools import partial
from typing import Any

from onecopy._format.pytypes.mutability import RAW, raw_reduction
from onecopy._format.pytypes.rebuilders import SPARSE_REBUILDER, on_cpu
from onecopy._format.wire.parts import traits_of
from onecopy._once.inputs.libraries import is_library
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.storage_rules import is_of_multiprocessing
from onecopy._shm.segment import Segment
from onecopy._transport.adapted_objects import reduce_parts, reduce_whole
from onecopy._transport.message import Message
from onecopy._util.messages import type_text

# Objects by keys under which each process has its own equivalents, such as arguments and lambdas.
Unnamed = dict[object, object]


class Unreachable(Exception):
    """A part of the result cannot reach another process. The message is its type."""


class _Pickler(pickle.Pickler):
    """Writes segments as their names, and `unnamed` objects as their keys."""

    def __init__(self, file: io.BytesIO, unnamed: Unnamed) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.segments: dict[str, Segment] = {}
        self.has_own_objects = False  # whether it has written any by its key
        self.latest: object = None  # the object that is being reduced
        self._unnamed = {id(obj): key for key, obj in unnamed.items()}
        self._message = Message(is_copy=False)

    def persistent_id(self, obj: Any) -> object:
        if type(obj) is Segment:
            self.segments[obj.name] = obj
            return obj.name
        self.has_own_objects |= id(obj) in self._unnamed
        return self._unnamed.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        cls, self.latest = type(obj), obj
        if reduced := self._message.reduce(obj) or reduce_parts(obj) or reduce_whole(obj):
            return reduced
        if is_tensor_type(cls) and not obj.is_cpu and not obj.is_meta:
            raise TypeError(f"it is on {obj.device}, and each rank has a device of its own")
        is_shared_by_torch = is_tensor_type(cls) and str(obj.layout) == "torch.strided" and obj.is_shared()
        if is_shared_by_torch or is_of_multiprocessing(cls):
            raise TypeError("only this process's children can share it")
        # Such code is written for checkpoints and workers, and may drop what the builder's result has.
        if (
            not is_library(cls.__module__)
            and (traits := traits_of(obj)).storage == RAW
            and _has_state_hook(cls)
        ):
            return raw_reduction(obj, traits.base)
        return NotImplemented


def _has_state_hook(cls: type) -> bool:
    return any("__getstate__" in vars(base) or "__setstate__" in vars(base) for base in cls.__mro__[:-1])


class _Unpickler(pickle.Unpickler):
    """Reads what `_Pickler` wrote, with this process's own segments and `unnamed` objects."""

    def __init__(self, data: bytes, unnamed: Unnamed, segments: dict[str, Segment]) -> None:
        super().__init__(io.BytesIO(data))
        self._unnamed, self._segments = unnamed, segments

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(on_cpu, found) if name == SPARSE_REBUILDER else found

    def persistent_load(self, name: object) -> object:
        return self._segments[name] if isinstance(name, str) else self._unnamed[name]


def dumps(result: object, unnamed: Unnamed) -> tuple[bytes, list[Segment], bool]:
    """Pickle `result`. Returns its segments too, and whether it holds any of the `unnamed`."""
    file = io.BytesIO()
    pickler = _Pickler(file, unnamed)
    try:
        pickler.dump(result)
    except Exception:
        raise Unreachable(type_text(pickler.latest)) from None
    return file.getvalue(), list(pickler.segments.values()), pickler.has_own_objects


def loads(data: bytes, unnamed: Unnamed, segments: list[Segment]) -> Any:
    return _Unpickler(data, unnamed, {segment.name: segment for segment in segments}).load()
