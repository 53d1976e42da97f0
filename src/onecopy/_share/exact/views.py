"""Finds the arrays outside the data that overlap those in it. A write must still show in all."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.write.census import Census
from onecopy._share.arrays.array_types import is_array_type, is_tensor_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.arrays.overlap import overlapping, span_of
from onecopy._share.exact.rules import ExactRules
from onecopy._share.plan.referrers import Found
from onecopy._shm.memory_map import mapping_at
from onecopy._thresholds import WORTH_MOVING
from onecopy._util.range_set import RangeSet


def hidden_references(tensor: Any) -> int:
    from onecopy._share.arrays import tensors

    return tensors.references_from_torch(tensor)


def is_movable_array(obj: Any) -> bool:
    if is_tensor_type(type(obj)) and (obj.requires_grad or obj.grad is not None):
        return False
    return is_array_type(type(obj)) and as_dense(obj) is not None


def _is_storable(obj: Any) -> bool:
    return is_movable_array(obj) or (type(obj) is np.ndarray and obj.dtype.kind == "O" and obj.base is None)


class Group(NamedTuple):
    """Arrays that overlap, of which some are to be stored and some lie outside."""

    roots: list[int]  # the ids of those that move by themselves
    inside: list[Any]  # those in records
    outside: list[Found]
    is_small: bool  # whether it is simpler to leave them all private


class Views:
    """The arrays of one census that may have memory in common with others."""

    def __init__(self, census: Census, rules: ExactRules, moving: set[int]) -> None:
        self._census, self._rules, self._moving = census, rules, moving
        for array in census.arrays:
            if not _is_storable(array):
                census.hold(array)
        self._stored = [array for array in census.arrays if not census.is_live(array)]
        self._tensors: list[tuple[set[int], int]] = []  # for each group with tensors: its roots, and how many
        self.may_overlap = bool(census.arrays)
        self.are_roots_viewed = False

    def groups(self, found: list[Found]) -> Iterator[Group]:
        """The groups that have arrays outside. It also tells the rules which mapped arrays are copied."""
        census, rules, count = self._census, self._rules, len(self._stored)
        known = {*map(id, self._stored), *(id(each.value) for each in found)}
        found = [each for each in found if census.is_outside(each.value)]
        found += [Found(each, None, None) for each in census.arrays if id(each) not in known]
        spans = [*map(span_of, self._stored), *(span_of(each.value) for each in found)]
        rules.copied = RangeSet()
        for indices, low, high in overlapping(spans, [True] * count + [False] * len(found)):
            stored = [self._stored[index] for index in indices if index < count]
            roots = [id(array) for array in stored if id(array) in self._moving]
            if (mapping_at(low) is not None and not roots) or rules.is_fixed(low, stored[0]):
                continue  # they stay where they are
            if mapping_at(low) is not None:
                rules.copied.add(low, high)
            inside = [array for array in stored if id(array) not in self._moving]
            self.are_roots_viewed |= bool(roots) and any(map(census.is_written, inside))
            if roots and (tensors := sum(is_tensor_type(type(array)) for array in stored)):
                self._tensors.append((set(roots), tensors))
            if outside := [found[index - count] for index in indices if index >= count]:
                yield Group(roots, inside, outside, not roots and high - low < WORTH_MOVING)

    def leave(self, group: Group) -> None:
        for array in group.inside:
            self._census.hold(array)

    def unexplained(self, unseen: dict[int, int]) -> set[int]:
        """Of the values with so many unseen references, those that `torch.from_numpy` does not explain."""
        left = set(unseen)
        for roots, tensors in self._tensors:
            if 0 < sum(abs(unseen.get(key, 0)) for key in roots) <= tensors:
                left -= roots
        return left
