"""Gathers the edits of exact stores, so that share() can move them to shared memory.

A store's *patch* is a dict of its edited records by position, which its ledger reads before the store's own
bytes. Gathering makes it a plain dict, with the earlier patch's records too. Moving makes it a SharedDict.
"""

from collections.abc import Iterable
from typing import Any

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import edits_of, stores_of
from onecopy._format.read.ledger import Ledger
from onecopy._format.write.weigher import Weigher
from onecopy._thresholds import MANY, WORTH_MOVING


class Patches:
    """The patches of one call of share()."""

    def __init__(self, weigher: Weigher) -> None:
        self.ledgers: list[Ledger] = []  # those whose patches are to move
        self._weigher = weigher

    def gather_from(self, values: Iterable[Any]) -> None:
        """Gather the edits of the stores that these values lead to, where they are worth moving."""
        indexes: dict[Store, list[Any]] = {}  # each store, and the Slots and DictEdits of its collections
        pending, seen = list(values), set()
        while pending:
            value = pending.pop()
            stores = list(stores_of(value))
            for store in stores:
                if store not in indexes and store.ledger is not None:
                    indexes[store] = []
                    pending += [*store.ledger.edited, *store.referenced]
            if (edits := edits_of(value)) is not None and edits not in seen:
                seen.add(edits)
                indexes[stores[0]].append(edits)
                pending += edits.objects()
        for store, found in indexes.items():
            _, records, *_ = store.exact_state()
            objects = [obj for edits in found for obj in edits.objects() if obj is not None]
            edited = [*records.values(), *objects]
            if len(edited) >= MANY or self._weigher.weight(edited) >= WORTH_MOVING:
                self.gather(store, found, objects)

    def gather(self, store: Store, indexes: Iterable[Any] = (), objects: Iterable[object] = ()) -> bool:
        """Gather a store's records, and the `objects` in its `indexes`. Returns whether that is new."""
        ledger = store.ledger
        if ledger is None or any(ledger is each for each in self.ledgers):
            return False
        patch = {} if ledger.patch is None else dict(ledger.patch.items())
        positions: dict[int, int] = {}
        for obj in objects:
            if id(obj) not in positions:
                ledger.next_position += 1
                positions[id(obj)] = ledger.next_position
                patch[ledger.next_position] = obj
        ledger.move_to_patch(patch)
        for edits in indexes:
            edits.use_places(store, positions)
        self.ledgers.append(ledger)
        return True
