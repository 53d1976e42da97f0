"""Finds what has been edited since it was shared, and makes a mostly edited collection plain again.

Shared anew, that replaces the old copy, where a patch of edits would lie on top of it.
"""

import gc
import weakref
from collections import defaultdict
from contextlib import closing
from types import FrameType
from typing import Any

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import COLLECTIONS, edits_of, stores_of
from onecopy._run.parts import Part, path_of
from onecopy._share.deep_size.sizer import Sizer
from onecopy._share.plan import outside
from onecopy._share.plan.members import Visit, set_member
from onecopy._share.plan.verdicts import Plan


def _by_store(plan: Plan) -> dict[Store, list[Visit]]:
    found = defaultdict(list)
    for visit in plan.visits.values():
        store = next(stores_of(visit.value), None)
        if store is not None and store.ledger is not None:
            found[store].append(visit)
    return found


def _edited(store: Store, visits: list[Visit]) -> list[Any]:
    """The records that this process holds privately for a store."""
    _, records, *_ = store.exact_state()
    indexes = filter(lambda edits: edits is not None, (edits_of(visit.value) for visit in visits))
    return [*records.values(), *(obj for edits in indexes for obj in edits.objects() if obj is not None)]


def edited_parts(plan: Plan) -> list[Part]:
    """A part for the edits of each store. It has no values, since the store itself stays."""
    parts = []
    with closing(Sizer()) as sizer:
        for store, visits in _by_store(plan).items():
            if edited := _edited(store, visits):
                path = f"the edits of {path_of(visits[0])}"
                parts.append(Part(path, visits[0].variable is not None, {}, sizer.sums_of(edited)))
    return parts


def mostly_edited(plan: Plan) -> list[Any]:
    """The collections of the stores that have edits for most of their records."""
    found = []
    for store, visits in _by_store(plan).items():
        values = [visit.value for visit in visits]
        if all(type(value) in COLLECTIONS and value.__class__ in (list, dict, set) for value in values):
            count, patch = len(_edited(store, visits)), store.exact_state()[2]
            if count and 2 * (count + len(patch or ())) > max(map(len, values)):
                found += values
    return found


def make_plain(collections: list[Any], caller: FrameType) -> None:
    """Give each reference a real list, dict or set with the same records. It empties `collections`.

    That stands only where the shared one is then freed, which proves that no reference was missed.
    """
    wanted = set(map(id, collections))
    stores = {
        id(each) for value in collections for store in stores_of(value) for each in (store, store.ledger)
    }
    closed = {*wanted, *stores, id(collections)}
    found = outside.survey(caller, [], wanted, closed, with_arrays=False, is_quick=False)
    swaps = []
    while collections:
        shared = collections.pop()
        places = list(filter(_can_be_set, found.references.pop(id(shared), ())))
        _assign(places, shared.__class__(shared.items() if isinstance(shared, dict) else shared))
        swaps.append((weakref.ref(shared), places))
        del shared
    del found
    gc.collect()
    for old, places in swaps:
        if (shared := old()) is not None:
            _assign(places, shared)


def _can_be_set(place: outside.Reference) -> bool:
    return place.member is not None and not issubclass(type(place.owner), tuple)


def _assign(places: list[outside.Reference], value: Any) -> None:
    for owner, member, _ in places:
        assert member is not None
        set_member(owner, member, value)
