"""Looks inside ordinary objects and containers."""

import copy
import enum
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.attributes import attributes_of, set_attribute, with_attributes
from onecopy._format.pytypes.kinds import is_standard, library_of
from onecopy._util.messages import attribute_step, item_step, path_text

ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})

_OPEN_STANDARD_CLASSES = frozenset({"SimpleNamespace", "Namespace", "UserList", "UserDict", "ChainMap"})


class Member(NamedTuple):
    name: Any  # an attribute's name, an index, or a dict's key
    is_attribute: bool
    is_part: bool = False  # of what an adapter took apart

    def step(self) -> str:
        if self.is_part:
            return ""
        return attribute_step(self.name) if self.is_attribute else item_step(self.name)


class Visit(NamedTuple):
    """How a walk first came to a value."""

    value: Any
    member: Member | None = None
    parent: "Visit | None" = None
    top: "Visit | None" = None  # the member of the root that it lies under
    depth: int = 0

    def members(self) -> list[Member]:
        found, route = [], self
        while route.parent is not None and route.member is not None:
            found.append(route.member)
            route = route.parent
        return found[::-1]

    def names(self) -> list[str]:
        return [member.name for member in self.members() if isinstance(member.name, str)]

    def text(self, root: str) -> str:
        return root + path_text([member.step() for member in self.members()])


def can_open(cls: type) -> bool:
    """Whether the members of its instances are the user's data."""
    if issubclass(cls, (list, tuple, dict)):
        return True
    if issubclass(cls, (type, types.ModuleType, enum.Enum)):
        return False
    if is_standard(cls):
        return cls.__name__ in _OPEN_STANDARD_CLASSES or cls.__module__ == "ast"
    return library_of(cls) not in libraries.NEVER_OPENED


def members(obj: Any) -> Iterator[tuple[Member, Any]]:
    """None of the object's own code runs."""
    cls = type(obj)
    if issubclass(cls, dict):
        yield from ((Member(key, False), value) for key, value in list(dict.items(obj)))
    elif issubclass(cls, (list, tuple)):
        items = list.__iter__(obj) if issubclass(cls, list) else tuple.__iter__(obj)
        yield from ((Member(index, False), value) for index, value in enumerate(items))
    if cls not in (dict, list, tuple):
        yield from ((Member(name, True), value) for name, value in attributes_of(obj).items())


def put(obj: Any, member: Member, value: object) -> None:
    if member.is_attribute:
        set_attribute(obj, member.name, value)
    elif issubclass(type(obj), dict):
        dict.__setitem__(obj, member.name, value)
    else:
        list.__setitem__(obj, member.name, value)


def shallow_copy(obj: Any) -> Any:
    cls = type(obj)
    if issubclass(cls, (list, dict)):
        return copy.copy(obj)
    try:
        twin = object.__new__(cls)
    except TypeError:  # it has state in C
        return copy.copy(obj)
    # Not `copy.copy`: a `__getstate__` for pickling may drop open files, or hand over the same dict.
    return with_attributes(twin, attributes_of(obj))
