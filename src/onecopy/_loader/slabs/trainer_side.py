"""Leases: in the trainer, a large array stays in its slab, which returns to its pool with the last view."""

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
_MOST_VIEWS = 8192  # each costs two mappings, of the usual 65,530
_COPIES_PER_EVICTION = 8


class _Lease(NamedTuple):
    """A slab that an array of the user's lies in, and the pool that it goes back to."""

    slab: Descriptor
    slab_pool: "weakref.ref[pool.SlabPool]"


_leases: "OrderedDict[weakref.ref[SlabView], _Lease]" = OrderedDict()  # the oldest first
_views: "weakref.WeakSet[SlabView]" = weakref.WeakSet()  # also those that have left their slabs
_denied_count = 0


def lease(slab: Descriptor, size: int, slab_pool: pool.SlabPool) -> SlabView | None:
    """A view of the slab for an array to use in place, or None if the user keeps too many.

    Then a copy is cheapest, because the slab goes straight back.
    """
    global _denied_count
    with fork_lock:
        if len(_leases) >= _MOST_LEASES or len(_views) >= _MOST_VIEWS:
            _denied_count += 1
            if _denied_count % _COPIES_PER_EVICTION == 0:
                _evict_oldest()  # or batches that are kept for good would force all later ones to be copied
            return None
        view = pool.view_of(slab, size)
        _leases[weakref.ref(view, _end_lease)] = _Lease(slab, weakref.ref(slab_pool))
        _views.add(view)
    return view


def _evict_oldest() -> None:
    """End the oldest lease, by making its view private memory."""
    with suppress(KeyError):  # another thread may have dropped the last
        key, oldest = _leases.popitem(last=False)
        pool.forget_mapping(oldest.slab)
        leave_slabs({key: oldest})


def _end_lease(key: "weakref.ref[SlabView]") -> None:
    """Called when a view is dropped."""
    if (ended := _leases.pop(key, None)) is None:
        return
    if (slab_pool := ended.slab_pool()) is None:
        pool.truncate(ended.slab)
    else:
        slab_pool.give_back(ended.slab)


# A child inherits the batches that are held, so they become ordinary, private memory. The hook that is
# registered last runs first, and keeps other threads from taking a lease until the fork is over.
on_fork(ForkHook.HELD_BATCHES, before=partial(leave_slabs, _leases))
on_fork(
    ForkHook.HELD_BATCHES,
    before=fork_lock.acquire,
    after_in_parent=fork_lock.release,
    after_in_child=fork_lock.release,
)
