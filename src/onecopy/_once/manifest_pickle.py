"""Pickles a shared result for processes that may not exist yet. Segments go by name, with no keep-alive."""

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
from onecopy._transport.adapted_objects import reduce_parts, reduce_whole
from onecopy._transport.message import Message
from onecopy._util.messages import printable, type_text
from onecopy.errors import UnstorableError

_SKIPPED = -1  # the persistent id of an object that a trial pickling leaves out; it is never read back


class _Pickler(pickle.Pickler):
    """Writes segments as their names, and `unnamed` objects as their positions in that list."""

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
        return _SKIPPED if id(obj) in self._skipped else self._unnamed.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if reduced := self._message.reduce(obj) or reduce_parts(obj) or reduce_whole(obj):
            return reduced
        if is_tensor_type(cls) and not obj.is_cpu and not obj.is_meta:
            raise TypeError(f"it is on {obj.device}, and each rank has a device of its own")
        is_shared_by_torch = is_tensor_type(cls) and str(obj.layout) == "torch.strided" and obj.is_shared()
        if is_shared_by_torch or is_of_multiprocessing(cls):
            raise TypeError("only this process's children can share it")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Reads what `_Pickler` wrote, with this process's own segments and `unnamed` objects."""

    def __init__(self, data: bytes, unnamed: list[object], segments: dict[str, Segment]) -> None:
        super().__init__(io.BytesIO(data))
        self._unnamed, self._segments = unnamed, segments

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(on_cpu, found) if name == SPARSE_REBUILDER else found

    def persistent_load(self, name: str | int) -> object:
        return self._segments[name] if isinstance(name, str) else self._unnamed[name]


def dumps(result: object, unnamed: list[object]) -> tuple[bytes, list[Segment]]:
    """Pickle `result`, and return the segments that it refers to as well.

    `unnamed` are functions and classes that pickle cannot name. Each process lists its own equivalents of
    them, in the same order.
    """
    file = io.BytesIO()
    pickler = _Pickler(file, unnamed)
    try:
        pickler.dump(result)
    except Exception as error:
        visit = _find_unpicklable(result, unnamed, str(error))
        raise UnstorableError(
            f"{visit.text('result')} is a {type_text(visit.value)} that cannot reach another process "
            f"({printable(str(error))}). Set it after once() returns, or make it on first use. A function "
            "can be defined at the top of a module, or be an argument of once()."
        ) from None
    return file.getvalue(), list(pickler.segments.values())


def loads(data: bytes, unnamed: list[object], segments: list[Segment]) -> Any:
    return _Unpickler(data, unnamed, {segment.name: segment for segment in segments}).load()


def _find_unpicklable(result: object, unnamed: list[object], message: str) -> Visit:
    """The innermost part of `result` whose pickling fails with the same `message`."""
    visit, ancestors = Visit(result), {id(result)}

    def fails(value: object) -> bool:
        try:
            _Pickler(io.BytesIO(), unnamed, ancestors).dump(value)
        except Exception as error:
            return str(error) == message
        return False

    def failing_part(owner: Visit) -> Visit | None:
        for member, value in _parts(owner.value):
            if fails(value):
                return Visit(value, member, owner)
        return None

    while (inner := failing_part(visit)) is not None:
        visit = inner
        ancestors.add(id(visit.value))
    return visit


def _parts(value: Any) -> list[tuple[Member, object]]:
    cls = type(value)
    if issubclass(cls, (SharedObject, NodeBase, Source)):
        if issubclass(cls, Source):
            inner = value.referenced
        else:
            inner = (value._handle() if issubclass(cls, SharedObject) else handle_of(value)).arguments
        return [(Member(None, is_attribute=False, is_part=True), part) for part in inner]
    if not can_open(cls):
        return []
    return [(member, part) for member, part in members(value) if type(part) not in ATOMS]
