"""Writes a self-contained store, in which shared data is copied and not referred to, as for a saved file."""

from collections.abc import Callable
from typing import Any

from onecopy._format.lazy.node import is_exact
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store, reading_in_place
from onecopy._format.pytypes.shared_object import Collection, NodeBase, SharedObject, StandIn
from onecopy._format.read.source import Source
from onecopy._format.write.stream_writer import StreamWriter
from onecopy._share.storage_rules import SharingRules, reduction_by_value
from onecopy._util.messages import type_text


class NeedsUnsharing(BaseException):
    """Raised for shared data that cannot be copied a record at a time, and so must be unshared first.

    It is not an `Exception`, so that no handler for users' errors catches it.
    """


class NeedsExactCopy(NeedsUnsharing):
    """The same, for data that was shared with exact=True."""


class _ByValueRules(SharingRules):
    """The writer's rules for copying every value, whatever memory it lies in."""

    def __init__(self, is_unshared: bool) -> None:
        super().__init__()
        self._is_unshared = is_unshared
        self._in_place: dict[Source, Source] = {}  # each source's `reading_in_place` form

    def adapt(self, obj: Any) -> Any:
        if issubclass(type(obj), StandIn):
            raise NeedsExactCopy
        if issubclass(type(obj), NodeBase):
            raise NeedsExactCopy if is_exact(obj) else NeedsUnsharing
        return reduction_by_value(obj)

    def reopened(self, collection: SharedObject) -> tuple[object, Any]:
        """A key for the collection's contents, and the collection with its arrays read as views."""
        if not isinstance(collection, Collection):
            raise NeedsUnsharing(type_text(collection))
        if collection._is_exact():
            if not self._is_unshared:  # a stream would lose what its records have in common
                raise NeedsExactCopy
            return id(collection), collection
        if type(collection) not in (SharedList, SharedDict):  # a ring, which is saved as a list
            snapshot = collection._snapshot()
            return snapshot, snapshot
        reopen, origin, place = collection._handle()
        if isinstance(origin, tuple):
            keys, parts = zip(*map(self.reopened, origin), strict=True)
            return (keys, *place), reopen(parts, *place)
        if origin not in self._in_place:
            if origin.node_count or not all(type(obj) in (Source, Store) for obj in origin.referenced):
                raise NeedsUnsharing
            in_place = self._in_place[origin] = reading_in_place(origin)
            self._in_place[in_place] = in_place
        in_place = self._in_place[origin]
        # A shard's place has an array, which cannot be hashed.
        key = (each if type(each) is int else id(each) for each in place)
        return (in_place, *key), reopen(in_place, *place)


def write(
    value: object,
    fd: int,
    allow_growth: Callable[[int, int, int], int],
    verb: str,
    name: str,
    keeps_identity: bool = False,
) -> list[object]:
    """Write `value` to `fd`, and return the store's constants. `verb` and `name` are for errors.

    `keeps_identity` is for exact data that is plain for now, whose records may have objects in common.
    """
    writer = StreamWriter(fd, allow_growth, _ByValueRules(keeps_identity))
    if keeps_identity:
        writer.keep_identity()
    if verb == "save":
        writer.place_sets()
    writer.describe_work(verb, "or leave it out")
    writer.add(value, name)
    _, constants = writer.finish()
    return constants
