"""Finds the globals and class attributes that have much of their data moved, for the warning under spawn."""

from collections.abc import Set
from contextlib import closing
from typing import Any

from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._format.wire.ndarray import lowest_address
from onecopy._share import spawn_warning
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.dense import as_dense
from onecopy._share.deep_size.sizer import Sizer
from onecopy._share.plan.members import Variable
from onecopy._share.plan.verdicts import Plan
from onecopy._shm.memory_map import mapping_at
from onecopy._thresholds import NOTABLE


def moved_earlier(plan: Plan) -> dict[Variable, int]:
    """The former size of each variable that an earlier call moved, unless it has other data by now."""
    sizes = {each: spawn_warning.sizes.get((each.module, each.path), 0) for each in plan.reads.variables}
    if not any(sizes.values()):
        return {}
    shared = {key for key, visit in plan.visits.items() if _may_be_shared(visit.value)}
    shared |= plan.graph.ancestors(shared).keys()
    return {variable: size for variable, size in sizes.items() if size and variable.key in shared}


def _may_be_shared(value: Any) -> bool:
    if (dense := as_dense(value)) is not None:
        return mapping_at(lowest_address(dense.array)) is not None
    adapter = adapter_for(type(value))
    if adapter.take_apart is not None:
        return adapter.may_be_shared is None or adapter.may_be_shared(value)
    return issubclass(type(value), (SharedObject, NodeBase, StandIn))


def moved_variables(plan: Plan, moving: Set[int]) -> dict[Variable, int]:
    """The size of each such variable. Those that an earlier call moved count too, for their new readers."""
    leading = moving | plan.graph.ancestors(set(moving)).keys() if plan.reads.variables else moving
    found = moved_earlier(plan)
    with closing(Sizer()) as sizer:
        # The dataset itself travels by pickle, with all that it holds, even if a variable names it too.
        sent = {id(visit.value): visit.value for visit in plan.holders if visit.variable is None}
        for holder in sent.values():
            sizer.set_aside(holder)
        for variable in plan.reads.variables:
            if variable.key in leading and variable.key in plan.visits and variable.key not in sent:
                size = found.get(variable, 0) + sizer.sums_of(plan.visits[variable.key].value).private_bytes
                if size >= NOTABLE:
                    found[variable] = size
    return found


def note_readers(plan: Plan, sizes: dict[Variable, int]) -> None:
    for variable, size in sizes.items():
        # Pickle cannot name a lambda or a local class, so those never reach a spawned process.
        readers = plan.reads.readers_of(variable)
        named = [code for code in readers if "<" not in str(getattr(code, "__qualname__", ""))]
        spawn_warning.note(variable.module, variable.path, size, named)
