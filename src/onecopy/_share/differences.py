"""The warnings of a plain share(): objects that are copied, and references that are cut off."""

import sys
from types import FrameType
from typing import Any

import numpy as np

from onecopy._format.pytypes import libraries, mutability
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.provenance import Provenance
from onecopy._format.wire.parts import traits_of
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.overlap import overlapping, span_of
from onecopy._share.plan import outside
from onecopy._share.plan.members import Visit
from onecopy._share.plan.planner import Plan
from onecopy._util.messages import printable


def mutable_members(plan: Plan) -> dict[int, Visit]:
    """The holders' objects that stay as they are, and that can change. By id."""
    moving = {id(visit.value) for visit in plan.moves}
    return {
        key: visit
        for key, visit in plan.visits.items()
        if key not in moving
        and visit.parent is not None
        and type(visit.value) not in (tuple, frozenset)
        and traits_of(visit.value).mutability != mutability.IMMUTABLE
    }


def warn_of_copies(
    members: dict[int, Visit], copied_at: dict[int, str], root: str, provenance: Provenance
) -> None:
    """`copied_at` has the path in the records of each of the `members` that was copied."""
    paths: dict[str, tuple[str, str]] = {}  # one example for each attribute that moved
    for key, path in copied_at.items():
        paths.setdefault(path.partition("[")[0], (path, members[key].text(root)))
    for path, original in list(paths.values())[:3]:
        provenance.warn(
            f"{path} is the same object as {original}, but each read of the record will give a copy of "
            "it as it is now.",
            "To keep it one object",
        )


def warn_of_lossy_pickles(classes: set[type], provenance: Provenance) -> None:
    for cls in classes:
        if lost := libraries.LOSSY_PICKLES.get(library_of(cls)):
            name = printable(cls.__qualname__)
            provenance.warn(
                f"The records' {name} objects are pickled, and lose {lost}.", "To keep them whole"
            )
            return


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
    found = outside.survey(caller, (), {id(array)}, set(), with_arrays=False, is_quick=True).references[
        id(array)
    ]
    named = [each for each in found if each.member is not None]
    return f"{named[0].text()}, on the same memory," if named else "another array on the same memory"
