"""Large arrays stay in their slabs, which are the user's until the last view of them goes."""

import weakref
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onecopy._hooks import ForkHook, fork_lock, on_fork
from onecopy._loader.slabs import pool
from onecopy._loader.slabs.view import SlabView, leave_slabs
from onecopy._os.descriptors import Descriptor
from onecopy._thresholds import MOST_OWN_SLABS

_MOST_LEASES = 4 * MOST_OWN_SLABS  # each costs a descriptor
_MOST_LOANS = 8192  # each costs two mappings, of the usual 65,530
_COPIES_PER_EVICTION = 8


class _Lease(NamedTuple):
    slab: Descriptor
    spares: "weakref.ref[pool.SlabPool]"


_leases: "OrderedDict[weakref.ref[SlabView], _Lease]" = OrderedDict()  # the oldest first
_loans: "weakref.WeakSet[SlabView]" = weakref.WeakSet()  # also those that have left their slabs
_refusals = 0


def lease(slab: Descriptor, size: int, spares: pool.SlabPool) -> SlabView | None:
    """None if the user keeps too many. Then a copy is cheapest, because the slab goes straight back."""
    global _refusals
    with fork_lock:
        if len(_leases) >= _MOST_LEASES or len(_loans) >= _MOST_LOANS:
            _refusals += 1
            if _refusals % _COPIES_PER_EVICTION == 0:
                _evict_oldest()  # or those that are kept for good would make copies of all that follow
            return None
        loan = pool.mapped(slab, size)
        _leases[weakref.ref(loan, _end)] = _Lease(slab, weakref.ref(spares))
        _loans.add(loan)
    return loan


def _evict_oldest() -> None:
    with suppress(KeyError):  # another thread may have dropped the last
        key, oldest = _leases.popitem(last=False)
        pool.forget_mapping(oldest.slab)
        leave_slabs({key: oldest})


def _end(key: "weakref.ref[SlabView]") -> None:
    if (ended := _leases.pop(key, None)) is None:
        return
    if (spares := ended.spares()) is None:
        pool.empty(ended.slab)
    else:
        spares.give_back(ended.slab)


# A child inherits the batches that are held, so they become ordinary, private memory. The hook that is
# registered last runs first, and keeps other threads from taking a lease until the fork is over.
on_fork(ForkHook.HELD_BATCHES, before=partial(leave_slabs, _leases))
on_fork(
    ForkHook.HELD_BATCHES,
    before=fork_lock.acquire,
    after_in_parent=fork_lock.release,
    after_in_child=fork_lock.release,
)
