"""Large arrays stay in their slabs, which are the user's until the last view of them goes."""

import os
import weakref
from collections import OrderedDict
from contextlib import suppress

from onecopy._loader import slabs
from onecopy._loader.loan import Loan, free_pages
from onecopy._segment.hold import File, no_fork
from onecopy._segment.mapping import Mapping

_MOST_RETURNABLE = 4 * slabs.MOST_LARGE  # each costs a descriptor
_MOST_KEPT = 6000  # each costs up to three mappings, of the usual 65,530

# Those whose slabs will go back to the workers, the oldest first.
_returnable: "OrderedDict[weakref.ref[Loan], tuple[File, weakref.ref[slabs.Spares]]]" = OrderedDict()
# Those that have given up their descriptors, each with a shared mapping for emptying its slab.
_kept: "dict[weakref.ref[Loan], Mapping | None]" = {}


def lease(slab: File, size: int, spares: slabs.Spares) -> Loan | None:
    """None if the user keeps too many."""
    if len(_kept) >= _MOST_KEPT:
        return None
    with no_fork:
        loan = slabs.mapped(slab, size)
        _returnable[weakref.ref(loan, _end)] = slab, weakref.ref(spares)
        if len(_returnable) > _MOST_RETURNABLE:
            _keep_oldest()
    return loan


def _keep_oldest() -> None:
    key, (slab, _) = _returnable.popitem(last=False)
    if (loan := key()) is None:
        return
    _kept[key] = None
    slabs.forget_mapping(slab)
    with suppress(OSError):
        loan.copy_on_write(slab.fd)
        _kept[key] = Mapping(slab.fd, 0, loan.size, shared=True)


def _end(key: "weakref.ref[Loan]") -> None:
    if (mapping := _kept.pop(key, None)) is not None:
        free_pages(mapping)
    elif (entry := _returnable.pop(key, None)) is not None:
        slab, spares = entry[0], entry[1]()
        if spares is None:
            slabs.empty(slab)
        else:
            spares.give_back(slab)


def _before_fork() -> None:
    """A child inherits the batches that are held, so they become ordinary, private memory."""
    with no_fork:
        with suppress(KeyError):  # another thread may drop the last
            while _returnable:
                _keep_oldest()
        for key in list(_kept):
            if (loan := key()) is not None and (mapping := _kept[key]) is not None:
                _kept[key] = None  # if the loan must stay in its slab, that is never emptied
                if loan.copy_all():
                    free_pages(mapping)


def _in_child() -> None:
    """Another thread may have taken a lease after `_before_fork`. Its slab is the parent's to give back."""
    _returnable.clear()
    _kept.clear()


os.register_at_fork(before=_before_fork, after_in_child=_in_child)
