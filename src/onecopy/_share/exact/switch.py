"""Makes what share(), once() or load() returned earlier exact, in place and without copying it."""

import gc
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary, ref

from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import stores_of
from onecopy._format.pytypes.shared_object import NodeBase
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._format.read.source import Source
from onecopy._shm.segment import Segment

# The exact store for each opening that has been switched, which its other collections get later.
_switched: "WeakKeyDictionary[object, ref[Store]]" = WeakKeyDictionary()


def _opening(store: Store) -> object:
    """What the stores of one result have in common. Two results in one segment are still independent."""
    return store if store.provenance is None else store.provenance


class Switch:
    """The exact forms of the stores that `add` is shown. Nothing of the user's changes before `finish`."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}
        self._fresh: dict[Store, Store] = {}  # each store of fresh copies, and its exact form
        self._exact: dict[tuple[object, object], Store] = {}  # by opening and buffer
        self._memories: dict[Segment, list[PrivateMemory]] = {}

    def add(self, values: Iterable[Any]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            stores = [store for store in stores_of(value) if store.ledger is None]
            if stores and id(value) not in self._values:
                self._values[id(value)] = value
                for store in stores:
                    if store not in self._fresh:
                        self._fresh[store] = self._exact_form(store)
                        pending += store.referenced

    def _exact_form(self, store: Store) -> Store:
        key = _opening(store), store.segment or id(store.buffer)
        exact = self._exact.get(key) or _switched.get(key[0], lambda: None)()
        if exact is None or exact.buffer is not store.buffer:
            exact = store.exact_form()
            exact.referenced = []
            self._note_memory(exact.memory)
        self._exact[key] = exact
        if not exact.referenced:  # of one result's two stores, one has none
            exact.referenced = [self._as_memory(obj) for obj in store.referenced]
        return exact

    def _as_memory(self, obj: Any) -> Any:
        """Where arrays lie in another segment, the memory that they are to have in this process."""
        if type(obj) is not Source:
            return obj
        return self._note_memory(PrivateMemory(obj.segment or obj.buffer))

    def _note_memory(self, memory: Any) -> Any:
        if type(memory.origin) is Segment:
            self._memories.setdefault(memory.origin, []).append(memory)
        return memory

    def new_home(self, segment: Segment) -> PrivateMemory | None:
        """The memory for the holders' arrays of this segment. None unless there is just one."""
        memories = self._memories.get(segment, [])
        return memories[0] if len(memories) == 1 else None

    def _add_relatives(self) -> None:
        """Add the slices and inner collections that other code has taken from the same results."""
        others = [obj for obj in gc.get_objects() if type(obj) is SharedList or type(obj) is SharedDict]
        count = 0
        while count < len(self._values):  # a joined list may bring in another result
            count, openings = len(self._values), set(map(_opening, self._fresh))
            self.add([obj for obj in others if not openings.isdisjoint(map(_opening, stores_of(obj)))])

    def finish(self) -> None:
        if self._fresh:
            self._add_relatives()
        for (opening, _), exact in self._exact.items():
            _switched[opening] = ref(exact)
        for value in self._values.values():
            collection: Any = value._cells if issubclass(type(value), SharedObjectArray) else value
            if not issubclass(type(collection), NodeBase) and not collection._is_exact():
                collection._switch(self._fresh.__getitem__)
        for fresh, exact in self._fresh.items():
            exact.adopt_nodes(fresh)
