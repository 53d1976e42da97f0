"""Finds the globals and class attributes that have much of their data moved, for the warning under spawn."""

from collections.abc import Set
from contextlib import closing

from onecopy._share import spawn_warning
from onecopy._share.deep_size.sizer import Sizer
from onecopy._share.plan.members import Variable
from onecopy._share.plan.verdicts import Plan
from onecopy._thresholds import NOTABLE


def moved_variables(plan: Plan, moving: Set[int]) -> dict[Variable, int]:
    """The size of each such variable. Those that an earlier call moved count too, for their new readers."""
    leading = moving | plan.graph.ancestors(set(moving)).keys() if plan.reads.variables else moving
    found = {}
    with closing(Sizer()) as sizer:
        # The dataset itself travels by pickle, with all that it holds, even if a variable names it too.
        sent = {id(visit.value): visit.value for visit in plan.holders if visit.variable is None}
        for holder in sent.values():
            sizer.set_aside(holder)
        for variable in plan.reads.variables:
            if variable.key not in plan.visits or variable.key in sent:
                continue
            value, size = plan.visits[variable.key].value, 0
            if variable.key in leading:
                size = sizer.sums_of(value).private_bytes
            size = max(size, spawn_warning.sizes.get((variable.module, variable.path), 0))
            if size >= NOTABLE:
                found[variable] = size
    return found


def note_readers(plan: Plan, sizes: dict[Variable, int]) -> None:
    for variable, size in sizes.items():
        # Pickle cannot name a lambda or a local class, so those never reach a spawned process.
        readers = plan.reads.readers_of(variable)
        named = [code for code in readers if "<" not in str(getattr(code, "__qualname__", ""))]
        spawn_warning.note(variable.module, variable.path, size, named)
