"""Large arrays stay in their slabs, which are the user's until the last view of them goes."""

import os
import weakref
from collections import OrderedDict

from onecopy._loader import slabs
from onecopy._loader.loan import Loan, free_pages
from onecopy._segment.channel import File
from onecopy._segment.mapping import Mapping

_MOST_RETURNABLE = 4 * slabs.MOST_LARGE  # each costs a descriptor
_MOST_LEASES = 16_384  # a quarter of the usual limit on mappings

_leases: "dict[weakref.ref[Loan], Mapping | None]" = {}
_returnable: "OrderedDict[weakref.ref[Loan], tuple[File, weakref.ref[slabs.Spares]]]" = OrderedDict()


def lease(slab: File, size: int, spares: slabs.Spares) -> Loan | None:
    """None if the user keeps too many."""
    if len(_leases) >= _MOST_LEASES:
        return None
    loan = slabs.mapped(slab, size)
    key = weakref.ref(loan, _end)
    _leases[key] = loan.mapping
    _returnable[key] = slab, weakref.ref(spares)
    if len(_returnable) > _MOST_RETURNABLE:
        _returnable.popitem(last=False)
    return loan


def _end(key: "weakref.ref[Loan]") -> None:
    mapping, entry = _leases.pop(key, None), _returnable.pop(key, None)
    if entry is not None and (spares := entry[1]()) is not None:
        spares.give_back(entry[0])
    elif mapping is not None:
        free_pages(mapping)


def _before_fork() -> None:
    """A child inherits the batches that are held, so they become ordinary, private memory."""
    slabs.forget_mappings()
    for key in list(_leases):
        loan, entry, mapping = key(), _returnable.pop(key, None), _leases.get(key)
        if loan is None or mapping is None:
            continue
        _leases[key] = None  # if it must stay in its slab, that is never used again or emptied
        spares = entry and entry[1]()
        if loan.leave_file(spares is None) and entry is not None and spares is not None:
            spares.give_back(entry[0])


os.register_at_fork(before=_before_fork)
