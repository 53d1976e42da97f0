"""Lists the parts that could move, with their sizes, and says which of them would gain nothing."""

import mmap
import re
from collections.abc import Container
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onecopy._format.wire.ndarray import lowest_address
from onecopy._run.subject import Subject
from onecopy._share.arrays.dense import as_dense
from onecopy._share.deep_size.sizer import Sizer, Sums
from onecopy._share.plan.members import Visit
from onecopy._share.plan.verdicts import Plan
from onecopy._shm.memory_map import mapping_at
from onecopy._thresholds import COPIED_ONE_IN, FEW

_INDEX = re.compile(r"\[\d+\]")


@dataclass
class Part:
    """One attribute or variable, or the same attribute of many datasets.

    It has only the ids of its values, because a reference would keep them from moving.
    """

    path: str
    is_variable: bool
    keys: dict[int, type] = field(default_factory=dict)  # the class of each value, by its id
    sums: Sums = field(default_factory=Sums)

    @property
    def size(self) -> int:
        return self.sums.private_bytes

    def size_for(self, subject: Subject) -> int:
        """What one more process would hold."""
        return max(self.size, int(self.sums.pickled)) if subject.is_pickled else self.size

    @property
    def has_tensors(self) -> bool:
        return self.sums.storages > 0

    @property
    def has_overlap(self) -> bool:
        """Whether its arrays have memory in common, which a pickle would make independent copies of."""
        return self.sums.pickled > 1.01 * self.sums.arrays


def is_strided(value: Any) -> bool:
    """Whether it is an array that pickle would lay out anew."""
    return type(value) is np.ndarray and not value.flags.forc


def owner_of(visit: Visit) -> Visit:
    """The value that moves or stays as one. For an adapter's parts, new each time, it is their owner."""
    inner: Visit | None = visit
    while inner is not None:
        if inner.member is not None and inner.member.is_part and inner.parent is not None:
            visit = inner.parent
        inner = inner.parent
    return visit


def path_of(visit: Visit) -> str:
    return visit.text("").removeprefix(".")


def parts_of(plan: Plan, first: Container[int] = ()) -> list[Part]:
    """Largest first. What several have in common counts for an id in `first`, or else a collection."""
    parts: dict[str, Part] = {}
    with closing(Sizer()) as sizer:
        for visit in plan.holders:
            sizer.set_aside(visit.value)
        for visit in sorted(
            plan.moves,
            key=lambda visit: (id(owner_of(visit).value) not in first, as_dense(visit.value) is not None),
        ):
            owner = owner_of(visit)
            path = path_of(owner)
            general = _INDEX.sub("[*]", path) if len(plan.moves) > FEW else path
            part = parts.setdefault(general, Part(path, owner.variable is not None))
            part.keys[id(owner.value)] = type(owner.value)
            part.path = general if len(part.keys) > 1 else path
            part.sums.add(sizer.sums_of(visit.value))
            part.sums.arrays += _written_size(visit.value)
    return sorted(parts.values(), key=lambda part: -part.size)


def _written_size(value: Any) -> int:
    """The size of a shared array that would move again, since most of it has been written to."""
    dense = as_dense(value)
    return 0 if dense is None or mapping_at(lowest_address(dense.array)) is None else dense.array.nbytes


def why_no_gain(part: Part, subject: Subject) -> str | None:
    """Why to move it would save nothing. It is "" where that needs no word."""
    if subject.has_ranks:
        return None
    if part.is_variable and not subject.is_forked:
        return "a spawned process builds its own globals; pass it as an argument" * subject.is_spawned
    if subject.is_pickled and not part.is_variable:
        is_few_tensors = 0 < part.sums.storages <= FEW and 2 * part.sums.tensors > part.size
        return "torch sends a tensor without copying it" if is_few_tensors else None
    if COPIED_ONE_IN * part.sums.count * mmap.PAGESIZE < part.sums.arrays + part.sums.tensors:
        return "forked workers read large arrays without copying them"
    return None
