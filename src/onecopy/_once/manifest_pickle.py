"""Pickles a shared result for processes that do not exist yet: segments go by name, and nothing is pinned."""

import io
import pickle
from collections.abc import Container
from functools import partial
from typing import Any

from onecopy._format.lazy.node import handle_of
from onecopy._format.pytypes.rebuilders import SPARSE_REBUILDER, on_cpu
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.read.source import Source
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.plan.members import ATOMS, Member, Visit, can_open, members
from onecopy._share.storage_rules import is_of_multiprocessing
from onecopy._shm.segment import Segment
from onecopy._transport.adapted_objects import reduce_parts
from onecopy._transport.forking_pickler import Message
from onecopy._util.messages import printable, type_text
from onecopy.errors import UnstorableError


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, unnamed: list[object], skipped: Container[int] = ()) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.segments: dict[str, Segment] = {}
        self._unnamed = {id(obj): number for number, obj in enumerate(unnamed)}
        self._skipped = skipped
        self._message = Message()

    def persistent_id(self, obj: Any) -> str | int | None:
        if type(obj) is Segment:
            self.segments[obj.name] = obj
            return obj.name
        return -1 if id(obj) in self._skipped else self._unnamed.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if reduced := self._message.reduce(obj) or reduce_parts(obj):
            return reduced
        if is_tensor_type(cls) and not obj.is_cpu and not obj.is_meta:
            raise TypeError(f"it is on {obj.device}, and each rank has a device of its own")
        is_torchs = is_tensor_type(cls) and str(obj.layout) == "torch.strided" and obj.is_shared()
        if is_torchs or is_of_multiprocessing(cls):
            raise TypeError("only this process's children can share it")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, unnamed: list[object], segments: dict[str, Segment]) -> None:
        super().__init__(io.BytesIO(data))
        self._unnamed, self._segments = unnamed, segments

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(on_cpu, found) if name == SPARSE_REBUILDER else found

    def persistent_load(self, name: str | int) -> object:
        return self._segments[name] if isinstance(name, str) else self._unnamed[name]


def dumps(result: object, unnamed: list[object]) -> tuple[bytes, list[Segment]]:
    """`unnamed` are functions and classes that pickle cannot name. Each process has its own twins."""
    file = io.BytesIO()
    pickler = _Pickler(file, unnamed)
    try:
        pickler.dump(result)
    except Exception as error:
        route = _culprit(result, unnamed, str(error))
        raise UnstorableError(
            f"{route.text('result')} is a {type_text(route.value)} that cannot reach another process "
            f"({printable(str(error))}). Set it after once() returns, or make it on first use. A function "
            "can be defined at the top of a module, or be an argument of once()."
        ) from None
    return file.getvalue(), list(pickler.segments.values())


def loads(data: bytes, unnamed: list[object], segments: list[Segment]) -> Any:
    return _Unpickler(data, unnamed, {segment.name: segment for segment in segments}).load()


def _culprit(result: object, unnamed: list[object], complaint: str) -> Visit:
    """The innermost part that fails in the same way."""
    route, ancestors = Visit(result), {id(result)}

    def fails(value: object) -> bool:
        try:
            _Pickler(io.BytesIO(), unnamed, ancestors).dump(value)
        except Exception as error:
            return str(error) == complaint
        return False

    while inner := next((part for part in _parts(route.value) if fails(part[1])), None):
        route = Visit(inner[1], inner[0], route)
        ancestors.add(id(route.value))
    return route


def _parts(value: Any) -> list[tuple[Member, object]]:
    cls = type(value)
    if issubclass(cls, (SharedObject, NodeBase, Source)):
        if issubclass(cls, Source):
            inner = value.referenced
        else:
            inner = (value._handle() if issubclass(cls, SharedObject) else handle_of(value)).arguments
        return [(Member(None, False, is_part=True), part) for part in inner]
    return [part for part in members(value) if type(part[1]) not in ATOMS] if can_open(cls) else []
