"""Writes a store that refers to nothing outside itself."""

from collections.abc import Callable
from typing import Any

from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store, reading_in_place
from onecopy._format.pytypes.shared_object import Collection, NodeBase, SharedObject
from onecopy._format.read.source import Source
from onecopy._format.write.stream_writer import StreamWriter
from onecopy._share.storage_rules import SharingRules, reduction_by_value
from onecopy._util.messages import type_text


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

    def reopened(self, collection: SharedObject) -> tuple[object, Any]:
        if not isinstance(collection, Collection):
            raise NeedsUnsharing(type_text(collection))
        if type(collection) not in (SharedList, SharedDict):  # a ring, which is saved as a list
            snapshot = collection._snapshot()
            return snapshot, snapshot
        reopen, origin, place = collection._handle()
        if isinstance(origin, tuple):
            keys, parts = zip(*map(self.reopened, origin), strict=True)
            return (keys, *place), reopen(parts, *place)
        if origin not in self._twins:
            if origin.node_count or not all(type(obj) in (Source, Store) for obj in origin.referenced):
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
