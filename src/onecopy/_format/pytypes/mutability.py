"""Classifies types for exact=True: where an instance can change, and whether a stored copy would be whole."""

import array
import datetime
import enum
import mmap
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.attributes import attributes_of, dict_of, slots_of, with_attributes
from onecopy._format.pytypes.kinds import keeps_hooks_of, library_of
from onecopy._format.pytypes.set_layout import fill_set, members_and_layout, new_set
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._util.optional import derives_from

# Where an instance can change.
IMMUTABLE = 0  # nowhere that a record has to answer for
VISIBLE = 1  # in its items and attributes, and in what its `state_of` returns
ARRAY = 2  # the same, and in its elements
TENSOR = 3
OPAQUE = 4  # in C, where no change can be seen

# How it is stored.
BY_PICKLE = 0  # through its own reduction, which is known to be whole
VOUCHED = 1  # the same, on an adapter's word. That covers its parts too
RAW = 2  # as its items and attributes, past any code of its class
LIVE = 3  # not at all: it is held by reference

_HEAP_TYPE = 1 << 9
_VALUES = (str, bytes, int, float, complex)
_CONTAINERS = (OrderedDict, defaultdict, dict, list, tuple, set, frozenset, deque, types.SimpleNamespace)
_IMMUTABLE = frozenset(
    {
        *(*_VALUES, bool, range, types.NoneType, types.EllipsisType, types.NotImplementedType),
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    }
)
_NAMED = (type, types.FunctionType, enum.Enum, np.dtype, np.ufunc)
# Nothing in these belongs to a record: they keep their own edits, or are the program's.
_FOREIGN = (SharedObject, NodeBase, mmap.mmap, types.ModuleType, weakref.ref, types.BuiltinFunctionType)


class Voucher(NamedTuple):
    """An adapter's word that the stored copy of an instance is whole."""

    state_of: Callable[[Any], object] | None = None  # what it holds in C, to be compared with `==`
    is_immutable: bool = False
    covers: Callable[[Any], bool] | None = None  # whether the word holds for this instance; None for all


class StateWithCaches(bytes):
    """What a `state_of` returns if reading the instance may fill caches in C."""

    def without_caches(self) -> bytes:
        raise NotImplementedError


def differ_only_in_caches(now: object, was: object) -> bool:
    return (
        isinstance(now, StateWithCaches)
        and isinstance(was, StateWithCaches)
        and now.without_caches() == was.without_caches()
    )


class Description(NamedTuple):
    """What exact=True needs to know about a class."""

    mutability: int
    storage: int
    base: type = object  # the built-in type whose items the instances have
    state_of: Callable[[Any], object] | None = None
    covers: Callable[[Any], bool] | None = None


# The layer above adds the function that asks the adapters.
vouchers: list[Callable[[type], Voucher | None]] = []


def describe_class(cls: type) -> Description:
    if cls in _IMMUTABLE or issubclass(cls, _NAMED) or _is_known_immutable(cls):
        return Description(IMMUTABLE, BY_PICKLE)
    if cls is object or issubclass(cls, _FOREIGN):
        return Description(IMMUTABLE, LIVE)
    if issubclass(cls, StandIn):
        return Description(VISIBLE, LIVE)
    if issubclass(cls, np.ndarray):
        return Description(ARRAY, BY_PICKLE, np.ndarray)
    if derives_from(cls, "torch", "Tensor"):
        return Description(TENSOR, BY_PICKLE)
    if cls in (bytearray, array.array):
        return Description(VISIBLE, BY_PICKLE, state_of=bytes)
    if cls.__name__ in libraries.PARTS_IN_C:
        return Description(VISIBLE, LIVE)
    base = next((base for base in (*_CONTAINERS, *_VALUES) if issubclass(cls, base)), object)
    if cls is types.MethodType:
        return Description(VISIBLE, RAW, cls)
    if cls in _CONTAINERS:
        return Description(VISIBLE, BY_PICKLE, base)
    if _is_struct_sequence(cls):
        return Description(VISIBLE, BY_PICKLE, base)
    if voucher := next(filter(None, (ask(cls) for ask in vouchers)), None):
        where = IMMUTABLE if voucher.is_immutable else VISIBLE
        return Description(where, VOUCHED, base, voucher.state_of, voucher.covers)
    if not _adds_only_attributes(cls, base):
        return Description(OPAQUE, LIVE)
    # A finalizer would run for the original, and for each copy.
    if hasattr(cls, "__del__") or library_of(cls) in libraries.NEVER_OPENED:
        return Description(VISIBLE, LIVE, base)
    return Description(VISIBLE, BY_PICKLE if _pickles_plainly(cls, base) else RAW, base)


def _is_struct_sequence(cls: type) -> bool:
    """Whether it is a named tuple written in C, as `torch.topk` returns. `tuple.__new__` refuses those."""
    return issubclass(cls, tuple) and "n_sequence_fields" in vars(cls)


def _is_known_immutable(cls: type) -> bool:
    if issubclass(cls, np.generic):
        return cls.__module__ == "numpy" and not issubclass(cls, np.void)
    return cls.__name__ in libraries.IMMUTABLE.get(library_of(cls), ())


def _adds_only_attributes(cls: type, base: type) -> bool:
    """Whether an instance is one of `base`, with nothing more than a dict and slots."""
    if not all(parent.__flags__ & _HEAP_TYPE for parent in cls.__mro__ if parent not in base.__mro__):
        return False
    pointers = len(slots_of(cls))
    if cls.__dictoffset__ and not base.__dictoffset__ and (cls.__dictoffset__ > 0 or base.__itemsize__):
        pointers += 1
    if cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__:
        pointers += 1
    return cls.__basicsize__ <= base.__basicsize__ + 8 * pointers and cls.__itemsize__ == base.__itemsize__


def _pickles_plainly(cls: Any, base: type) -> bool:
    """Whether unpickling an instance runs no code of its class."""
    if base is tuple:  # the format has named tuples
        is_plain = cls.__reduce_ex__ is object.__reduce_ex__ and cls.__reduce__ is object.__reduce__
        return (
            is_plain
            and hasattr(cls, "_fields")
            and not cls.__dictoffset__
            and not hasattr(cls, "__setstate__")
        )
    return (
        base is object
        and keeps_hooks_of(cls, object)
        and cls.__new__ is object.__new__
        and cls.__getattribute__ is object.__getattribute__
        and not (slots_of(cls) and (cls.__setattr__ is not object.__setattr__ or hasattr(cls, "__getattr__")))
    )


def is_cache(cls: type, name: Any) -> bool:
    """Whether an attribute that appears on an instance is one that reading it may fill."""
    is_named_private = type(name) is str and name.startswith("_")
    return is_named_private or any(isinstance(vars(base).get(name), cached_property) for base in cls.__mro__)


def has_hooks(cls: type) -> bool:
    """Whether the class has a say in how its instances are pickled."""
    return not any(
        keeps_hooks_of(cls, base) for base in (object, *_CONTAINERS, *_VALUES) if issubclass(cls, base)
    )


def raw_reduction(obj: Any, base: Any) -> tuple[Any, ...]:
    """A reduction in pickle's form that runs none of the class's own code. `base` is its `Description`'s."""
    if base is types.MethodType:
        return make_method, ([obj.__func__, obj.__self__],), (object, [], {}, None), None, None, fill_raw
    arguments: tuple[Any, ...] = ()
    items: list[Any] = []
    layout = None
    if base is tuple:
        arguments = (list(base.__iter__(obj)),)
        if _is_struct_sequence(type(obj)):
            arguments += (obj.__reduce__()[1][1],)  # the fields that are not items
    elif base is frozenset:  # its hash must be right as soon as it exists
        arguments = members_and_layout(obj)
    elif base is set:
        items, layout = members_and_layout(obj)
    elif base in _VALUES:
        arguments = base.__getnewargs__(obj)
    elif issubclass(base, dict):
        items = [part for pair in base.items(obj) for part in pair]
    elif base in (list, deque):
        items = list(base.__iter__(obj))
    if base in (defaultdict, deque):
        arguments = (vars(base)["maxlen" if base is deque else "default_factory"].__get__(obj),)
    attributes = None if dict_of(obj) is obj else attributes_of(obj)  # as after `self.__dict__ = self`
    return make_raw, (type(obj), base, *arguments), (base, items, attributes, layout), None, None, fill_raw


def make_method(parts: list[Any]) -> types.MethodType:
    return types.MethodType(*parts)


def make_raw(cls: type, base: Any, *arguments: Any) -> Any:
    if base is dict:
        return dict.__new__(cls)
    if base is tuple and _is_struct_sequence(cls):
        return cls(*arguments)
    if base is frozenset:
        return fill_set(new_set(cls), *arguments)
    if base not in (defaultdict, deque):
        return base.__new__(cls, *arguments)
    obj = base.__new__(cls)
    base.__init__(obj, *(((), *arguments) if base is deque else arguments))
    return obj


def fill_raw(obj: Any, state: tuple[Any, list[Any], dict[str, Any] | None, list[int] | None]) -> None:
    base, items, attributes, layout = state
    if base is dict:
        parts = iter(items)
        dict.update(obj, zip(parts, parts))  # noqa: B905
    elif issubclass(base, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(obj, key, value)
    elif base is set:
        fill_set(obj, items, layout)
    elif items:
        base.extend(obj, items)
    if attributes is None:
        object.__setattr__(obj, "__dict__", obj)
    elif attributes:
        with_attributes(obj, attributes)
