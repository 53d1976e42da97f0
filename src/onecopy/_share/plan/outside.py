"""Finds the references to the data from outside it: variables, cells, attributes and items."""

import gc
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from types import CellType, FrameType
from typing import Any, NamedTuple

from onecopy._format.pytypes.attributes import dict_of, slots_of
from onecopy._share.plan import variables
from onecopy._share.plan.members import Member, can_open, members
from onecopy._share.plan.referrers import Found, search
from onecopy._util.messages import printable, type_text
from onecopy._util.optional import derives_from

NEARBY = 50_000  # references that a quick search looks at
_HOLDERS_OF_ARGUMENTS = (
    ("multiprocessing.process", "BaseProcess"),
    ("multiprocessing.pool", "Pool"),
    ("concurrent.futures.process", "ProcessPoolExecutor"),
)


class Reference(NamedTuple):
    """A place that holds a value. Without a `member` it cannot be given another."""

    owner: Any
    member: Member | None
    outer: Any = None  # an object that refers to the owner, for messages

    def text(self) -> str:
        owner, member = self.owner, self.member
        if member is None:
            return f"a {type_text(owner)}"
        name = printable(str(member.name))
        if type(owner) is FrameType:
            return f"the variable `{name}` of {printable(owner.f_code.co_name)}()"
        if type(owner) is CellType:
            return "a variable of a nested function"
        if type(owner) is dict and "__builtins__" in owner:
            return f"the variable `{name}` of {printable(str(owner.get('__name__', 'a script')))}"
        if issubclass(type(owner), type):
            return f"{printable(owner.__qualname__)}.{name}"
        if type(owner) is dict and self.outer is not None and dict_of(self.outer) is owner:
            return f"the attribute `{name}` of a {type_text(self.outer)}"
        if member.is_attribute:
            return f"the attribute `{name}` of a {type_text(owner)}"
        return f"the item {member.step()} of a {type_text(owner)}"


class Survey(NamedTuple):
    """What a search has found."""

    references: defaultdict[int, list[Reference]]  # to each wanted object, by its id
    arrays: list[Found]


def settle_frames(caller: FrameType) -> None:
    """Drop the stale copies of variables that frames may keep, before references are counted."""
    for frame in filter(variables.is_function, variables.stack_from(caller)):
        variables.variables_of(frame)


def survey(
    caller: FrameType,
    starts: Iterable[object],
    wanted: set[int],
    closed: set[int],
    *,
    with_arrays: bool,
    is_quick: bool,
) -> Survey:
    """Find the references to the `wanted` objects from `starts`, the stack and, unless quick, all modules.

    The `closed` objects are not entered. All objects are given by id.
    """
    references: defaultdict[int, list[Reference]] = defaultdict(list)
    starts, frames = list(starts), list(variables.stack_from(caller))
    local_dicts: dict[int, FrameType] = {}
    for frame in frames:
        if variables.is_function(frame):
            starts.append(variables.variables_of(frame))
            local_dicts[id(starts[-1])] = frame
            starts.append(variables.kept_copy(frame))
        else:
            starts.append(frame.f_locals)
        starts.append(frame.f_globals)
    if not is_quick:
        starts.append(sys.modules)
    running = set(map(id, variables.stack_from(sys._getframe())))
    found, arrays = search(starts, wanted, closed | running, with_arrays, NEARBY if is_quick else 0)
    by_parent: defaultdict[int, list[Found]] = defaultdict(list)
    for each in found:
        by_parent[id(each.parent)].append(each)
    listed: set[tuple[int, int, Any]] = set()
    for key, group in by_parent.items():
        for value, reference in _references_from(group, local_dicts.get(key)):
            name = _name_of(reference)
            if (id(value), id(reference.owner), name) not in listed:
                listed.add((id(value), id(reference.owner), name))
                references[id(value)].append(reference)
    arrays = [each._replace(parent=None) if id(each.parent) in local_dicts else each for each in arrays]
    return Survey(references, arrays)


def _name_of(reference: Reference) -> object:
    """What tells a reference from its owner's others. A dict's key counts by id, so none of its code runs."""
    is_key = issubclass(type(reference.owner), dict)
    return id(reference.member.name) if reference.member and is_key else reference.member


def _references_from(group: list[Found], frame: FrameType | None) -> list[tuple[Any, Reference]]:
    """The references from one parent. If that is a copy of a function's variables, `frame` is its frame."""
    _, parent, outer = group[0]
    values = {id(each.value): each.value for each in group}
    places = [place for place in _places_in(parent, frame, values) if id(place[2]) in values]
    found = [(value, Reference(owner, member, outer)) for owner, member, value in places]
    placed = {id(value) for _, _, value in places}
    return found + [
        (value, Reference(parent, None, outer)) for key, value in values.items() if key not in placed
    ]


def _places_in(parent: Any, frame: FrameType | None, values: dict[int, Any]) -> list[tuple[Any, Member, Any]]:
    """The owner, member and value of each place in `parent` that can be set."""
    cls = type(parent)
    if frame is not None:
        places: list[tuple[Any, Member, Any]] = []
        for name, value in parent.items():
            if id(value) in values and variables.is_in_a_cell(frame, name):
                for cell in gc.get_referrers(value):  # a frame does not give out its cells
                    if type(cell) is CellType:
                        places.append((cell, Member("cell_contents", True), value))
            else:
                places.append((frame, Member(name, True), value))
        return places
    if cls is CellType:
        return [(parent, Member("cell_contents", True), parent.cell_contents)]
    if cls is dict and "__module__" in parent:  # a class caches its attributes, and must be told
        for owner in gc.get_referrers(parent):
            if issubclass(type(owner), type):
                return [(owner, Member(name, True), value) for name, value in parent.items()]
    if cls is partial:
        return [(parent, Member("args", True), parent.args)]
    holds_arguments = any(derives_from(cls, *name) for name in _HOLDERS_OF_ARGUMENTS)
    if not (can_open(cls) or holds_arguments):
        return []
    if id(dict_of(parent)) in values:  # only a real dict can be an instance's
        return []
    # An instance's attributes are given as its dict's items, because the search may meet either.
    own = [
        (parent, member, value)
        for member, value in members(parent)
        if id(value) in values and (not member.is_attribute or member.name in slots_of(cls))
    ]
    attributes = dict_of(parent)
    return own + [(attributes, Member(name, False), value) for name, value in attributes.items()]
