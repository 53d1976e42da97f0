"""Classifies the types that are not built in: how their instances are stored, and which can be nodes."""

import copyreg
import datetime
import enum
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, NamedTuple, Protocol

import numpy as np

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.attributes import cached_by_class, slots_of

# A class's kind: how its instances are stored.
OPAQUE = 0  # through their own reduction, into which nothing lazy may be put
TRANSPARENT = 1  # the same, but they are no more than their attributes or items
CONSTANT_BY_NAME = 2  # classes, functions and enum members, which pickle finds by name
NAMED = 3  # named tuples
NUMPY_SCALAR = 4
NUMPY_DTYPE = 5
ADAPTED = 6  # as `Rules.adapt` says

# A class's linkage: whether, and how, its instances can be lazy nodes.
NOT_LINKABLE = 0
RAW = 1  # they are their attributes
HOOKED = 2  # they have a __getstate__ or __setstate__
REDUCING = 3  # they have a __reduce__, which may return a singleton, so they are nodes only if they must be

DICT_TYPES = (dict, OrderedDict, defaultdict, Counter)  # in the order of PlainKind in tags.pxd

_HOOKS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)
_GENERATED_HOOKS = ("dataclasses", "attr._make", "pydantic.main")  # which only copy attributes and slots
_HEAP_TYPE, _CAN_BE_SUBCLASSED = 1 << 9, 1 << 10
_NUMBERS = {"decimal": "Decimal", "fractions": "Fraction"}


class ByReference:
    """Marks an object that is not copied: the store holds it, and every read gives that very object."""

    def __init__(self, obj: object) -> None:
        self.obj = obj


class Elsewhere(NamedTuple):
    """Marks an array whose data is in another source already, with its first element at `position`."""

    source: object
    position: int


class Rules(Protocol):
    """What the layer above knows about other libraries and about memory that is shared already."""

    is_exact: bool

    def adapts(self, cls: type) -> bool:
        """Whether `adapt` should see every instance. It also sees each array that does not own its data."""

    def adapt(self, obj: Any) -> ByReference | Elsewhere | tuple[Any, ...] | None:
        """How to store `obj`: a marker, a reduction in pickle's form, or None for the usual way."""

    def holds_data(self, cls: type) -> bool:
        """Whether what the instances refer to is their data, although they pickle in a way of their own."""

    def array_bytes(self, obj: Any) -> int:
        """The size of an adapted object's data."""


def is_constant(obj: object) -> bool:
    """Whether a stored copy is the object itself, found again by its name."""
    if isinstance(obj, (type, types.FunctionType, enum.Enum)):
        return True
    try:
        return isinstance(obj.__reduce_ex__(4), str)
    except Exception:
        return False


def keeps_hooks_of(cls: type, base: type) -> bool:
    """Whether `cls` leaves pickling as `base` has it."""
    return cls not in copyreg.dispatch_table and all(
        getattr(cls, hook, None) is getattr(base, hook, None) for hook in _HOOKS
    )


def kind_of(cls: type, rules: Rules) -> int:
    if issubclass(cls, (type, types.FunctionType, enum.Enum)):
        return CONSTANT_BY_NAME
    if rules.adapts(cls):
        return ADAPTED
    if issubclass(cls, np.dtype):
        return NUMPY_DTYPE
    if issubclass(cls, (np.number, np.bool_, np.datetime64)) and cls.__module__ == "numpy":
        return NUMPY_SCALAR
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and _is_only_its_fields(cls):
        return NAMED
    if cls in (*DICT_TYPES, deque, types.SimpleNamespace) or _is_only_its_attributes(cls):
        return TRANSPARENT
    return OPAQUE


def library_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def is_standard(cls: type) -> bool:
    """Whether the standard library defines it. `make_dataclass` gives other classes the module `types`."""
    if library_of(cls) not in sys.stdlib_module_names:
        return False
    if not cls.__flags__ & _HEAP_TYPE:
        return True
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def _base_in_c(cls: type) -> type:
    """The C type whose fields the instances may have: `ast.AST` for syntax trees, and else `object`."""
    syntax_tree = getattr(sys.modules.get("ast"), "AST", object)
    return syntax_tree if issubclass(cls, syntax_tree) else object


def family_of(cls: type) -> type:
    """The class that counts as the same when looking for linked instances: `ast.AST`, or `cls` itself."""
    return cls if _base_in_c(cls) is object else _base_in_c(cls)


def has_plain_layout(cls: type) -> bool:
    """Whether an instance holds nothing but its dict and its slots."""
    pointers = len(slots_of(cls))
    if cls.__dictoffset__ > 0:
        pointers += 1
    if cls.__weakrefoffset__ > 0:
        pointers += 1
    fits = cls.__basicsize__ <= _base_in_c(cls).__basicsize__ + 8 * pointers
    return fits and not cls.__itemsize__ and bool(cls.__flags__ & _HEAP_TYPE)


@cached_by_class
def linkage_of(cls: type) -> int:
    base = _base_in_c(cls)
    if (
        not (has_plain_layout(cls) and cls.__flags__ & _CAN_BE_SUBCLASSED)
        or (base is object and is_standard(cls))
        or issubclass(cls, enum.Enum)
        or not libraries.NEVER_NODES.isdisjoint(map(library_of, cls.__mro__))
    ):
        return NOT_LINKABLE
    own_hooks = {
        name
        for name in _HOOKS
        if (hook := getattr(cls, name, None)) is not getattr(base, name, None)
        and getattr(hook, "__module__", None) not in _GENERATED_HOOKS
    }
    if cls in copyreg.dispatch_table or own_hooks & {"__reduce__", "__reduce_ex__"}:
        return REDUCING
    return HOOKED if own_hooks else RAW


def is_namespace(cls: type) -> bool:
    """Whether it is SimpleNamespace or a simple subclass, whose instances can be nodes under exact=True."""
    base = types.SimpleNamespace
    read_by_c = ("__repr__", "__eq__", "__ne__", "__reduce__", "__reduce_ex__")
    return issubclass(cls, base) and all(getattr(cls, name) is getattr(base, name) for name in read_by_c)


def _is_only_its_fields(cls: Any) -> bool:
    return (
        not cls.__dictoffset__
        and cls.__reduce_ex__ is object.__reduce_ex__
        and cls.__reduce__ is object.__reduce__
        and not hasattr(cls, "__setstate__")
    )


def _is_only_its_attributes(cls: type) -> bool:
    return not issubclass(cls, types.ModuleType) and keeps_hooks_of(cls, object)


def key_stand_in(key: Any) -> object:
    """A value to hash in place of a dict key, or the key itself if it is a number. None if there is none."""
    cls: Any = type(key)
    if isinstance(key, enum.Enum):
        return str(key._name_) if cls.__hash__ is enum.Enum.__hash__ and cls.__eq__ is object.__eq__ else None
    pure_path = getattr(sys.modules.get("pathlib"), "PurePath", None)
    if pure_path and isinstance(key, pure_path) and cls.__hash__ is pure_path.__hash__:
        return str(key).lower()
    if cls is datetime.date:
        return key.toordinal()
    if cls is datetime.timedelta:
        return key // datetime.timedelta.resolution
    if cls is datetime.datetime:
        # As in datetime's own hash, `fold` plays no part.
        offset = key.replace(fold=0).utcoffset() or datetime.timedelta()
        return key.replace(tzinfo=None) - datetime.datetime.min - offset
    if cls is getattr(sys.modules.get("uuid"), "UUID", None):
        return key.int
    if cls is complex or (cls.__module__ == "numpy" and _is_numpy_number(key)):
        return key if key == key else 0  # NaN hashes by its address
    if _NUMBERS.get(cls.__module__) == cls.__name__:
        return key if key == key else 0  # NaN hashes by its address
    return None


def _is_numpy_number(key: object) -> bool:
    return isinstance(key, (np.number, np.bool_)) and not isinstance(key, np.timedelta64)
