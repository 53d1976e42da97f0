"""Finds the stores that collections and nodes read."""

from collections.abc import Iterator
from typing import Any

from onecopy._format.lazy.node import handle_of
from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.shared_set import SharedSet
from onecopy._format.lazy.stand_in import collection_of
from onecopy._format.lazy.store import Store
from onecopy._format.pytypes.shared_object import NodeBase, StandIn

COLLECTIONS = (SharedList, SharedDict, SharedSet)


def edits_of(value: Any) -> Any:
    """An exact collection's `Slots` or `DictEdits`. None for any other value, and if it has none."""
    return value._edits() if type(value) in COLLECTIONS else None


def stores_of(value: Any) -> Iterator[Store]:
    """The value's own store first, and then those that its items were taken from."""
    cls = type(value)
    if issubclass(cls, SharedObjectArray):
        yield from stores_of(value._cells)
    elif issubclass(cls, StandIn):
        yield from stores_of(collection_of(value))
    elif cls in COLLECTIONS or issubclass(cls, NodeBase):
        origin = (handle_of(value) if issubclass(cls, NodeBase) else value._handle()).origin
        for part in origin if type(origin) is tuple else ():
            yield from stores_of(part)
        others = () if (edits := edits_of(value)) is None else edits.sources()
        yield from (store for store in (origin, *others) if type(store) is Store)


def exact_stores_behind(value: Any, known: set[Store]) -> Iterator[Store]:
    """The exact stores that a read of `value` may come to, that are not yet `known`. It adds them."""
    pending = [value]
    while pending:
        for store in stores_of(pending.pop()):
            if store.ledger is not None and store not in known:
                known.add(store)
                pending += [store.ledger.patch, *store.ledger.edited]
                yield store
