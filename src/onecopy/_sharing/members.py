"""Looks inside ordinary objects and containers, and swaps their members."""

import copy
import enum
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from onecopy._text import attribute_step, item_step

ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})

_OPEN_STANDARD_CLASSES = frozenset({"SimpleNamespace", "Namespace", "UserList", "UserDict", "ChainMap"})
# Their attributes are private machinery that expects exactly the types that it put there.
_CLOSED_LIBRARIES = frozenset({"onecopy", "numpy", "pandas", "pyarrow", "polars", "h5py"})


class Member(NamedTuple):
    key: Any  # an index, a dict's key, an attribute's name, or a slot's descriptor
    is_attribute: bool

    @property
    def name(self) -> Any:
        return self.key.__name__ if self.is_slot else self.key

    @property
    def is_slot(self) -> bool:
        return self.is_attribute and isinstance(self.key, types.MemberDescriptorType)

    def step(self) -> str:
        return attribute_step(self.name) if self.is_attribute else item_step(self.key)


def can_open(cls: type) -> bool:
    """Whether the members of its instances are the user's data."""
    if issubclass(cls, (list, tuple, dict)):
        return True
    if issubclass(cls, (type, types.ModuleType, enum.Enum)):
        return False
    library = str(cls.__module__).partition(".")[0]
    if library in sys.stdlib_module_names and _is_in_standard_library(cls):
        return cls.__name__ in _OPEN_STANDARD_CLASSES
    return library not in _CLOSED_LIBRARIES


def _is_in_standard_library(cls: type) -> bool:
    """Classes made by `make_dataclass` or `exec` claim modules such as `types` too."""
    return not cls.__flags__ & (1 << 9) or getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def _attributes(obj: object) -> dict[str, Any]:
    with suppress(AttributeError):
        found = object.__getattribute__(obj, "__dict__")
        if isinstance(found, dict):
            return found
    return {}


def members(obj: Any) -> Iterator[tuple[Member, Any]]:
    """None of the object's own code runs."""
    cls = type(obj)
    if issubclass(cls, dict):
        yield from ((Member(key, False), value) for key, value in list(dict.items(obj)))
    elif issubclass(cls, (list, tuple)):
        items = list.__iter__(obj) if issubclass(cls, list) else tuple.__iter__(obj)
        yield from ((Member(index, False), value) for index, value in enumerate(items))
    if cls not in (dict, list, tuple):
        yield from ((Member(name, True), value) for name, value in list(_attributes(obj).items()))
        for base in cls.__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    with suppress(AttributeError):
                        yield Member(slot, True), slot.__get__(obj)


def put(obj: Any, member: Member, value: object) -> None:
    """Past `__setattr__`, so that frozen dataclasses and properties neither object nor react."""
    if member.is_slot:
        member.key.__set__(obj, value)
    elif member.is_attribute:
        _attributes(obj)[member.key] = value
    elif issubclass(type(obj), dict):
        dict.__setitem__(obj, member.key, value)
    else:
        list.__setitem__(obj, member.key, value)


def _shallow_copy(obj: Any) -> Any:
    cls = type(obj)
    if issubclass(cls, (list, dict)):
        return copy.copy(obj)
    try:
        twin = object.__new__(cls)
    except TypeError:  # it has state in C
        return copy.copy(obj)
    # Not `copy.copy`: a `__getstate__` for pickling may drop open files, or hand over the same dict.
    for member, value in members(obj):
        put(twin, member, value)
    return twin


class Links:
    """Who refers to whom, among the objects that a walk has met."""

    def __init__(self) -> None:
        self._referrers: dict[int, list[tuple[Any, Member, Any]]] = {}

    def add(self, owner: object, member: Member, value: object) -> None:
        self._referrers.setdefault(id(value), []).append((owner, member, value))

    def ancestors(self, ids: set[int], wanted: Callable[[Any], bool] = lambda _: True) -> dict[int, Any]:
        """All that lead to these objects, through wanted ones only."""
        found: dict[int, Any] = {}
        pending = list(ids)
        while pending:
            for owner, _, _ in self._referrers.get(pending.pop(), ()):
                if id(owner) not in found and wanted(owner):
                    found[id(owner)] = owner
                    pending.append(id(owner))
        return found

    def replace(self, root: Any, new: dict[int, Any], must_copy: Callable[[Any], bool]) -> Any:
        """Put each new object where the old one of that id was, all or none, and return the root.

        Tuples, and owners that `must_copy`, are replaced in turn. Other owners are edited in place.
        """
        copied = self.ancestors(set(new), lambda owner: isinstance(owner, tuple) or must_copy(owner))
        new = new | {
            key: _shallow_copy(owner) for key, owner in copied.items() if not isinstance(owner, tuple)
        }
        _rebuild_tuples({key: owner for key, owner in copied.items() if key not in new}, new)
        edits = [
            (new.get(id(owner), owner), member, old)
            for key in new
            for owner, member, old in self._referrers.get(key, ())
            if member.is_attribute or not isinstance(owner, tuple)
        ]
        try:
            for owner, member, old in edits:
                put(owner, member, new[id(old)])
        except BaseException:
            for owner, member, old in edits:
                with suppress(Exception):
                    put(owner, member, old)
            raise
        return new.get(id(root), root)


def _rebuild_tuples(waiting: dict[int, tuple[Any, ...]], new: dict[int, Any]) -> None:
    pending = list(waiting.values())
    while pending:
        old = pending[-1]
        inner = [item for item in old if id(item) in waiting and id(item) not in new]
        if inner:
            pending += inner
        elif id(pending.pop()) not in new:
            new[id(old)] = tuple.__new__(type(old), [new.get(id(item), item) for item in old])
            _attributes(new[id(old)]).update(_attributes(old))
