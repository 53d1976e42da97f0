"""Finds the holders whose `__sizeof__` reports memory that no walk can see."""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._share.arrays.dense import as_dense
from onecopy._share.deep_size.sizer import Sizer
from onecopy._share.plan.members import Visit, members
from onecopy._share.plan.verdicts import Plan
from onecopy._thresholds import NOTABLE, WORTH_MOVING


def memory_in_c(plan: Plan) -> Iterator[tuple[int, Visit]]:
    """Each such holder, with the bytes that its members do not explain.

    Many classes add up their members, as AnnData does. Those have verdicts of their own.
    """
    reported = [(size, visit) for visit in plan.holders if (size := _reported(visit.value)) >= NOTABLE // 64]
    if not reported:
        return
    private = {id(visit.value) for visit in (*plan.moves, *plan.left)}
    shared = {key for key, visit in plan.visits.items() if key not in private and _is_bulk(visit.value)}
    around_shared = plan.graph.ancestors(shared)  # these may count memory that is nobody's own
    for size, visit in reported:
        if id(visit.value) not in around_shared:
            with closing(Sizer()) as sizer:
                sizer.set_aside(visit.value)
                sums = sizer.sums_of([value for _, value in members(visit.value)])
            seen = int(max(sums.private_bytes, sums.size + sums.pickled))
            if size > 2 * seen:  # both are estimates
                yield size - seen, visit


def _reported(holder: Any) -> int:
    cls: Any = type(holder)
    if cls.__sizeof__ is object.__sizeof__:
        return 0
    try:
        return sys.getsizeof(holder, 0)
    except Exception:  # a fault in the class's own estimate is no reason to stop
        return 0


def _is_bulk(value: Any) -> bool:
    if issubclass(type(value), (SharedObject, NodeBase)):
        return True
    dense = as_dense(value)
    return dense is not None and dense.array.nbytes >= WORTH_MOVING
