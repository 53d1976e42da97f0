"""Large arrays stay in their slabs, which are the user's until the last view of them goes."""

import os
import weakref
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onecopy._loader import slabs
from onecopy._loader.loan import Loan, leave_slabs
from onecopy._segment.hold import File, no_fork

_MOST_LEASES = 4 * slabs.MOST_LARGE  # each costs a descriptor
_MOST_LOANS = 8192  # each costs two mappings, of the usual 65,530
_COPIES_PER_EVICTION = 8


class _Lease(NamedTuple):
    slab: File
    spares: "weakref.ref[slabs.Spares]"


_leases: "OrderedDict[weakref.ref[Loan], _Lease]" = OrderedDict()  # the oldest first
_loans: "weakref.WeakSet[Loan]" = weakref.WeakSet()  # also those that have left their slabs
_refusals = 0


def lease(slab: File, size: int, spares: slabs.Spares) -> Loan | None:
    """None if the user keeps too many. Then a copy is cheapest, because the slab goes straight back."""
    global _refusals
    with no_fork:
        if len(_leases) >= _MOST_LEASES or len(_loans) >= _MOST_LOANS:
            _refusals += 1
            if _refusals % _COPIES_PER_EVICTION == 0:
                _evict_oldest()  # or those that are kept for good would make copies of all that follow
            return None
        loan = slabs.mapped(slab, size)
        _leases[weakref.ref(loan, _end)] = _Lease(slab, weakref.ref(spares))
        _loans.add(loan)
    return loan


def _evict_oldest() -> None:
    with suppress(KeyError):  # another thread may have dropped the last
        key, oldest = _leases.popitem(last=False)
        slabs.forget_mapping(oldest.slab)
        leave_slabs({key: oldest})


def _end(key: "weakref.ref[Loan]") -> None:
    if (ended := _leases.pop(key, None)) is None:
        return
    if (spares := ended.spares()) is None:
        slabs.empty(ended.slab)
    else:
        spares.give_back(ended.slab)


# A child inherits the batches that are held, so they become ordinary, private memory. The hook that is
# registered last runs first, and keeps other threads from taking a lease until the fork is over.
os.register_at_fork(before=partial(leave_slabs, _leases))
os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)
