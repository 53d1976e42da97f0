"""The warnings of a plain share(): objects that are copied, and references that are cut off."""

import sys
from itertools import chain, islice
from types import FrameType
from typing import Any

import numpy as np

from onecopy._format.pytypes import libraries, mutability
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.provenance import Provenance
from onecopy._format.wire.parts import traits_of
from onecopy._format.write.laziness import can_be_lazy
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.overlap import overlapping, span_of
from onecopy._share.plan import outside
from onecopy._share.plan.heuristics import values_of
from onecopy._share.plan.members import Visit, can_open, members
from onecopy._share.plan.verdicts import Plan
from onecopy._share.storage_rules import SharingRules
from onecopy._thresholds import FEW
from onecopy._util.messages import printable
from onecopy._util.rng_state import is_generator_type


def mutable_members(plan: Plan) -> dict[int, Visit]:
    """The holders' objects that stay as they are, and that can change. By id."""
    moving = {id(visit.value) for visit in plan.moves}
    return {
        key: visit
        for key, visit in plan.visits.items()
        if key not in moving and visit.parent is not None and _is_mutable(visit.value)
    }


def _is_mutable(value: Any) -> bool:
    return (
        not issubclass(type(value), (tuple, frozenset))
        and traits_of(value).mutability != mutability.IMMUTABLE
    )


def warn_of_copies(
    mutable: dict[int, Visit], copied_at: dict[int, str], root: str, provenance: Provenance
) -> None:
    """`copied_at` has the path in the records of each of the `mutable` members that was copied."""
    paths: dict[str, tuple[str, str]] = {}  # one example for each attribute that moved
    for key, path in copied_at.items():
        paths.setdefault(path.partition("[")[0], (path, mutable[key].text(root)))
    for path, original in list(paths.values())[:3]:
        provenance.warn(
            f"{path} is the same object as {original}, but each read of the record will give a copy of "
            "it as it is now.",
            "To keep it one object",
        )


def warn_of_lossy_pickles(rules: SharingRules, provenance: Provenance) -> None:
    for cls in rules.classes:
        losses = libraries.LOSSY_PICKLES
        if adapter_for(cls).reduce_whole is not None:
            losses = libraries.INEXACT_COPIES if rules.has_inexact_copies else {}
        if lost := next(filter(None, map(losses.get, map(library_of, cls.__mro__))), None):
            name = printable(cls.__qualname__)
            provenance.warn(
                f"The records' {name} objects are pickled, and lose {lost}.", "To keep them whole"
            )
            return


def warn_of_generators(classes: set[type], plan: Plan, provenance: Provenance) -> None:
    """Warn of those in records, unless the holder has one. That is held by reference, or said already."""
    generators = set(filter(is_generator_type, classes))
    known = chain(plan.kept.values(), (visit.value for visit in plan.visits.values()))
    if generators and generators.isdisjoint(map(type, known)):
        name = printable(min(cls.__name__ for cls in generators))
        provenance.warn(
            f"The records hold random generators ({name}). Each read will give a copy, which "
            "draws the same numbers again.",
            "To let them go on",
        )


def warn_of_cut_records(
    plan: Plan, root: str, caller: FrameType, rules: SharingRules, provenance: Provenance
) -> None:
    """Warn if the objects near the caller refer to a collection's middle record, or to a part of it."""
    samples = [
        (visit, part)
        for visit in plan.moves[:FEW]
        if can_be_lazy(visit.value) and not _is_given(plan, visit)
        for record in islice(values_of(visit.value), len(visit.value) // 2, len(visit.value) // 2 + 1)
        for part in _parts_of(record, plan, rules)
    ]
    # Three references are the parent's, the sample's and the argument's. Python 3.14 may borrow a variable's.
    wanted = {id(sample[1]) for sample in samples if sys.getrefcount(sample[1]) > 3}
    if not wanted:
        return
    found = outside.survey(caller, (), wanted, set(plan.visits), with_arrays=False, is_quick=True)
    for visit, part in samples:
        if references := found.references[id(part)]:
            first = references[0]
            variable = _name_of(first.owner, caller) if type(first.owner) in (list, tuple) else None
            provenance.warn(
                f"{visit.text(root)} moves, but its records have objects in common with "
                f"{variable or first.text()}. Writes to one "
                "will not reach the other.",
                "Delete that reference first or, to make it follow",
            )
            return


def _parts_of(record: Any, plan: Plan, rules: SharingRules) -> list[Any]:
    """The first few mutable objects that a record's copy is made from, outermost first."""
    parts = [record]
    for part in parts:
        if len(parts) < 2 * FEW and id(part) not in plan.visits and type(part) not in plan.node_classes:
            if type(part) is np.ndarray and type(part.base) is np.ndarray:
                parts.append(part.base)
            elif can_open(type(part)) and not is_array_type(type(part)):
                parts += [value for _, value in islice(members(part), FEW)]
    return [
        part
        for part in parts
        if _is_mutable(part)
        and id(part) not in plan.visits
        and id(part) not in plan.kept
        and type(part) not in plan.node_classes
        and not rules.is_shared(part)
    ]


def warn_of_cut_references(plan: Plan, root: str, caller: FrameType, provenance: Provenance) -> None:
    """Warn if the objects near the caller have another reference to what moves, or a view of it."""
    moving = {id(visit.value) for visit in plan.moves}
    replaced = moving | plan.graph.ancestors(moving, plan.graph.is_rebuilt).keys()
    given = {key for key in replaced if _is_given(plan, plan.visits[key])}
    own, parts = plan.own_references(), plan.graph.parts()
    suspects = {
        key
        for key in replaced - given - parts
        # The count has the argument's reference too. A view or a tensor may have others of the same memory.
        if sys.getrefcount(plan.visits[key].value) > 1 + own[key] + plan.graph.count_owners(key)
        or _may_have_views(plan.visits[key].value)
    }
    if not suspects:
        return
    arrays = [key for key in suspects if is_array_type(type(plan.visits[key].value))]
    found = outside.survey(caller, (), suspects, set(plan.visits), with_arrays=bool(arrays), is_quick=True)
    cut = {key: found.references[key][0].text() for key in suspects if found.references[key]}
    spans = [
        *(span_of(plan.visits[key].value) for key in arrays),
        *(span_of(each.value) for each in found.arrays),
    ]
    for indices, _, _ in overlapping(spans, [True] * len(arrays) + [False] * len(found.arrays)):
        if max(indices) >= len(arrays):
            cut.setdefault(
                arrays[min(indices)], _text_of(found.arrays[max(indices) - len(arrays)].value, caller)
            )
    for key in [key for key in plan.visits if key in cut][:3]:
        provenance.warn(
            f"{plan.visits[key].text(root)} moves, but {cut[key]} still has the original. Writes to one "
            "will not reach the other, and the original stays in memory.",
            "Delete that reference first or, to make it follow",
        )


def _is_given(plan: Plan, visit: Visit) -> bool:
    """Whether it is data that was passed to share() itself, which is left as it is."""
    return visit.parent is None or id(visit.parent.value) in plan.given


def _may_have_views(value: Any) -> bool:
    return is_array_type(type(value)) and (not isinstance(value, np.ndarray) or value.base is not None)


def _text_of(array: Any, caller: FrameType) -> str:
    name = _name_of(array, caller)
    return f"{name}, on the same memory," if name else "another array on the same memory"


def _name_of(value: Any, caller: FrameType) -> str | None:
    """The nearest place that refers to a value."""
    found = outside.survey(caller, (), {id(value)}, set(), with_arrays=False, is_quick=True)
    return next((each.text() for each in found.references[id(value)] if each.member is not None), None)
