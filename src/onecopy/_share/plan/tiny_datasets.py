"""Judges a long list of datasets under exact=True. Tiny ones are better stored as its records.

As holders, each would stay a few private objects, which every worker comes to copy.
"""

from collections import Counter
from types import FunctionType
from typing import Any, NamedTuple

from onecopy._format.write.laziness import can_be_lazy
from onecopy._format.write.weigher import Weigher
from onecopy._share.adapters.base import Adapter
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.plan.members import Member, Visit, can_open, is_small_atom, members
from onecopy._share.storage_rules import SharingRules
from onecopy._thresholds import FEW, MANY, TINY_DATASET, WORTH_MOVING


class TinyDatasets(NamedTuple):
    """A container that can move with its datasets as records."""

    weight: int
    classes: set[type]  # of the datasets and their members
    apart: list[Visit]  # what stays out of the records, and is judged by itself


def tiny_datasets_in(visit: Visit, rules: SharingRules) -> TinyDatasets | None:
    """None unless most of the container's items are tiny.

    Larger datasets stay holders. So does what several have in common, such as the base of many `Subset`s.
    """
    items = [visit.inner(member, item) for member, item in members(visit.value) if not member.is_attribute]
    distinct = {id(item.value): item for item in items if can_open(type(item.value))}
    parts = {key: _parts_of(item.value) for key, item in distinct.items()}
    owners = Counter(key for each in parts.values() for key in {id(part) for _, part in each})
    weigher, apart = Weigher(rules), {}
    for key, item in distinct.items():
        for member, part in parts[key]:
            if id(part) not in apart and (owners[id(part)] > 1 or type(part) is FunctionType):
                # The path must not refer to the dataset, which the census would then take to be held.
                apart[id(part)] = item._replace(value=None).inner(member, part)
                weigher.set_aside(part)
    total, large = 0, []
    for key, item in distinct.items():
        weight = weigher.weight(item.value)
        has_long_parts = any(_is_long(part) for _, part in parts[key] if id(part) not in apart)
        is_tiny = weight < TINY_DATASET and len(items) >= MANY if has_long_parts else weight < WORTH_MOVING
        if is_tiny and adapter_for(type(item.value)) == Adapter():
            total += weight
        else:
            large.append(item)
            if 2 * len(large) > len(distinct):
                return None
    classes = {type(part) for each in parts.values() for _, part in each} | {
        type(item.value) for item in items
    }
    return TinyDatasets(total, classes, [*large, *apart.values()]) if len(distinct) > FEW else None


def _parts_of(dataset: Any) -> list[tuple[Member, Any]]:
    return [(member, part) for member, part in members(dataset) if not is_small_atom(part)]


def _is_long(part: Any) -> bool:
    """Whether it could be lazy by itself, so that a read need not decode its whole dataset."""
    return can_be_lazy(part, exact=True) and len(part) > FEW
