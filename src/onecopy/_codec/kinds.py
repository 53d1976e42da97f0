"""What the writer knows about types other than the built-in ones."""

import copyreg
import datetime
import enum
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any, NamedTuple, Protocol

import numpy as np

# How the instances of a class are stored.
OPAQUE = 0  # through their own reduction, into which nothing lazy may be put
TRANSPARENT = 1  # the same, but they are no more than their attributes or items
CONSTANT_BY_NAME = 2
NAMED = 3
NUMPY_SCALAR = 4
NUMPY_DTYPE = 5
ADAPTED = 6  # as `Rules.adapt` says

DICT_TYPES = (dict, OrderedDict, defaultdict, Counter)  # in the order of format.Flavour

_HOOKS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)
_NUMBERS = {"decimal": "Decimal", "fractions": "Fraction"}


class Live:
    """Marks an object that is not copied: the store holds it, and every read gives that very object."""

    def __init__(self, obj: object) -> None:
        self.obj = obj


class Elsewhere(NamedTuple):
    """An array's first element lies, unchanged, at `position` of another source."""

    source: object
    position: int


class Rules(Protocol):
    """What the layer above knows about other libraries and about memory that is shared already."""

    def adapts(self, cls: type) -> bool:
        """Whether `adapt` should see every instance. It also sees each array that does not own its data."""

    def adapt(self, obj: Any) -> Live | Elsewhere | tuple[Any, ...] | None:
        """A mark, a reduction in pickle's form, or None for the usual way."""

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


def _is_only_its_fields(cls: Any) -> bool:
    return (
        not cls.__dictoffset__
        and cls.__reduce_ex__ is object.__reduce_ex__
        and (cls.__reduce__ is object.__reduce__ and not hasattr(cls, "__setstate__"))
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
        return key if key == key else 0
    if _NUMBERS.get(cls.__module__) == cls.__name__:
        return key if key == key else 0
    return None


def _is_numpy_number(key: object) -> bool:
    return isinstance(key, (np.number, np.bool_)) and not isinstance(key, np.timedelta64)
