"""Writes a store that refers to nothing outside itself."""

from collections.abc import Callable
from typing import Any

from onecopy._codec.collection import Collection, NodeBase
from onecopy._codec.shared_dict import SharedDict
from onecopy._codec.shared_list import SharedList
from onecopy._codec.source import Source
from onecopy._codec.store import Store, reading_in_place
from onecopy._codec.stream_writer import StreamWriter
from onecopy._sharing.rules import SharingRules, reduction_by_value
from onecopy._text import type_text


class NeedsUnsharing(BaseException):
    """Some shared data cannot be copied a record at a time. No handler for users' errors may catch this."""


class _Rules(SharingRules):
    def __init__(self) -> None:
        super().__init__()
        self._twins: dict[Source, Source] = {}

    def adapt(self, obj: Any) -> Any:
        if issubclass(type(obj), NodeBase):
            raise NeedsUnsharing
        return reduction_by_value(obj)

    def reopened(self, collection: Collection) -> tuple[object, Any]:
        if hasattr(collection, "_fixed"):  # a ring, which is saved as a list
            fixed = collection._fixed()
            return fixed, fixed
        if type(collection) not in (SharedList, SharedDict):
            raise NeedsUnsharing(type_text(collection))
        reopen, (origin, *place) = collection._handle()
        if isinstance(origin, tuple):
            keys, parts = zip(*map(self.reopened, origin), strict=True)
            return (keys, *place), reopen(parts, *place)
        if origin not in self._twins:
            if origin.node_count or not all(type(obj) in (Source, Store) for obj in origin.live):
                raise NeedsUnsharing
            twin = self._twins[origin] = reading_in_place(origin)
            self._twins[twin] = twin
        twin = self._twins[origin]
        return (twin, *place), reopen(twin, *place)


def write(
    value: object, fd: int, allow_growth: Callable[[int, int, int], int], verb: str, name: str
) -> list[object]:
    """Returns the store's constants. `verb` and `name` are for errors."""
    writer = StreamWriter(fd, allow_growth, _Rules())
    writer.describe_work(verb, "or leave it out")
    writer.add(value, name)
    return writer.finish()[1]
