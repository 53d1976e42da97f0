"""Lists, sets and copies the members of ordinary objects and containers."""

import copy
import enum
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.attributes import attributes_of, dict_of, set_attribute, with_attributes
from onecopy._format.pytypes.kinds import is_standard, library_of
from onecopy._share.plan.variables import set_variable
from onecopy._thresholds import NOTABLE
from onecopy._util.messages import attribute_step, item_step, path_text, printable

ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})

_OPEN_STANDARD_CLASSES = frozenset({"SimpleNamespace", "Namespace", "UserList", "UserDict", "ChainMap"})


class Member(NamedTuple):
    """Where a value lies within its owner."""

    name: Any  # an attribute's name, an index, or a dict's key
    is_attribute: bool
    is_part: bool = False  # whether it is one of the parts that an adapter gave

    def step(self) -> str:
        """Its piece of a path in a message, such as `.rows` or `[3]`."""
        if self.is_part:
            return ""
        return attribute_step(self.name) if self.is_attribute else item_step(self.name)


class Variable(NamedTuple):
    """A place outside the dataset from which its code reads."""

    path: str  # such as `ROWS`, `tables.ROWS`, `Captions.rows` or `build.<locals>.rows`
    kind: str  # for messages, such as "a global"
    module: str
    key: int = 0  # the id of its value


class Visit(NamedTuple):
    """A value, and the path by which a walk first came to it."""

    value: Any
    member: Member | None = None
    parent: "Visit | None" = None
    top: "Visit | None" = None  # the member of the root that it lies under
    depth: int = 0
    variable: Variable | None = None  # where its path starts, if not at the root

    @classmethod
    def of_variable(cls, variable: Variable, value: Any) -> "Visit":
        """Its parent stands for the variable's namespace, and has no value."""
        return cls(value, Member(variable.path.rpartition(".")[2], True), cls(None), None, 1, variable)

    def inner(self, member: Member, value: Any) -> "Visit":
        """The visit to one of its value's members."""
        top = None if self.parent is None else self.top or self
        return Visit(value, member, self, top, self.depth + 1, self.variable)

    def members(self) -> list[Member]:
        found, visit = [], self
        while visit.parent is not None and visit.member is not None:
            found.append(visit.member)
            visit = visit.parent
        return found[::-1]

    def names(self) -> list[str]:
        scope = self.variable.path.split(".")[:-1] if self.variable else []
        return scope + [member.name for member in self.members() if isinstance(member.name, str)]

    def text(self, root: str) -> str:
        """The path as a message shows it, such as `dataset.rows[3]`."""
        steps = [member.step() for member in self.members()]
        if self.variable is not None:
            return printable(self.variable.path) + path_text(steps[1:])
        return root + path_text(steps)


def is_small_atom(value: object) -> bool:
    """Whether it is a number, None or a text too short to mention."""
    return type(value) in ATOMS and not (isinstance(value, (str, bytes)) and len(value) >= NOTABLE)


def can_open(cls: type) -> bool:
    """Whether a walk may look inside instances of `cls`, because their members are the user's data."""
    if issubclass(cls, (list, tuple, dict)):
        return True
    if issubclass(cls, (type, types.ModuleType, enum.Enum)):
        return False
    if is_standard(cls):
        return cls.__name__ in _OPEN_STANDARD_CLASSES or cls.__module__ == "ast"
    return library_of(cls) not in libraries.NEVER_OPENED


def members(obj: Any) -> Iterator[tuple[Member, Any]]:
    """The items and attributes of `obj`, read without running any of its own code."""
    cls = type(obj)
    if issubclass(cls, dict):
        yield from ((Member(key, False), value) for key, value in list(dict.items(obj)))
    elif issubclass(cls, (list, tuple)):
        items = list.__iter__(obj) if issubclass(cls, list) else tuple.__iter__(obj)
        yield from ((Member(index, False), value) for index, value in enumerate(items))
    if cls not in (dict, list, tuple):
        yield from ((Member(name, True), value) for name, value in attributes_of(obj).items())


def cells_of(obj: Any) -> Iterator[tuple[Member, Any]]:
    """The items of a deque or an array of objects, which `members` leaves out. Anything else has none."""
    cells: Iterable[tuple[Any, Any]] = ()
    if issubclass(type(obj), deque):
        cells = enumerate(deque.__iter__(obj))
    elif type(obj) is np.ndarray and obj.dtype.kind == "O":
        cells = np.ndenumerate(obj)
    return ((Member(index, False), value) for index, value in cells if type(value) not in ATOMS)


def keys_of(obj: Any) -> list[Any]:
    """A dict's keys or a set's items, as far as they are not atoms."""
    base: Any = dict if issubclass(type(obj), dict) else set
    return [key for key in base.__iter__(obj) if type(key) not in ATOMS]


def replace_keys(obj: Any, new: dict[int, Any]) -> None:
    """Give a dict or a set the objects that `new` has for its keys' ids. A dict keeps its order."""
    if issubclass(type(obj), set):
        keys = [new.get(id(key), key) for key in set.__iter__(obj)]
        set.clear(obj)
        set.update(obj, keys)
        return
    base: Any = OrderedDict if issubclass(type(obj), OrderedDict) else dict
    items = list(base.items(obj))
    base.clear(obj)
    for key, value in items:
        base.__setitem__(obj, new.get(id(key), key), value)


def set_member(obj: Any, member: Member, value: object) -> None:
    if type(obj) is types.FrameType:
        set_variable(obj, member.name, value)
    elif type(obj) is types.CellType:
        obj.cell_contents = value
    elif type(obj) is partial and member.name == "args":
        obj.__setstate__((obj.func, value, obj.keywords, vars(obj)))  # type: ignore[attr-defined]
    elif issubclass(type(obj), type):
        type.__setattr__(obj, member.name, value)
    elif member.is_attribute:
        set_attribute(obj, member.name, value)
    elif issubclass(type(obj), dict):
        dict.__setitem__(obj, member.name, value)
    elif issubclass(type(obj), deque):
        deque.__setitem__(obj, member.name, value)
    elif type(obj) is np.ndarray:
        obj[member.name] = value
    else:
        list.__setitem__(obj, member.name, value)


def tuple_like(old: Any, items: list[Any]) -> Any:
    """A tuple of the same class and attributes with other items. No Python code of the class runs."""
    cls = type(old)
    in_c: Any = next(
        base for base in cls.__mro__ if type(vars(base).get("__new__")) is types.BuiltinMethodType
    )
    if "n_sequence_fields" in vars(in_c):  # a struct sequence, which may have fields beyond its items
        _, (_, named_only) = in_c.__reduce__(old)
        new = in_c.__new__(cls, items, named_only)
    else:
        new = in_c.__new__(cls, items)
    dict_of(new).update(dict_of(old))
    return new


def shallow_copy(obj: Any) -> Any:
    cls = type(obj)
    if issubclass(cls, (list, dict)):
        return copy.copy(obj)
    try:
        blank = object.__new__(cls)
    except TypeError:  # it has state in C
        return copy.copy(obj)
    # Not `copy.copy`: a `__getstate__` for pickling may drop open files, or hand over the same dict.
    return with_attributes(blank, attributes_of(obj))
