"""The methods of list, dict, set and deque for a stand-in, which pass each call on to its lazy collection."""

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from reprlib import recursive_repr
from typing import Any

from onecopy._format.lazy.stand_in import items_slot as _items_of
from onecopy._format.lazy.stand_in import real_copy
from onecopy._format.pytypes import call_sites
from onecopy._format.pytypes.shared_object import StandIn

ABSENT = object()
# Of a type and not of its instances, or else the stand-in's own.
NEVER_TAKEN = frozenset(
    f"__{name}__"
    for names in (
        "class class_getitem dict doc init_subclass module new qualname slots subclasshook weakref",
        "abstractmethods copy deepcopy getattr getstate reduce reduce_ex sizeof",
    )
    for name in names.split()
)
_OPERATORS = ("add", "sub", "or", "and", "xor")
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
# The methods that take another container, and read its items past its class.
_BINARY = frozenset([*_COMPARISONS, *(f"__{way}{name}__" for name in _OPERATORS for way in ("", "r", "i"))])
# The methods that read everything, and whose result depends on the class. They run on a real copy.
_ON_REAL_COPIES: dict[type, tuple[str, ...]] = {
    deque: ("copy", "__add__", "__mul__", "__rmul__", *_COMPARISONS),
    OrderedDict: ("copy", "__or__", "__ror__"),
    defaultdict: ("copy", "__or__", "__ror__"),
}


def _unwrapped(obj: Any) -> Any:
    return _items_of(obj) if issubclass(type(obj), StandIn) and not isinstance(obj, deque) else obj


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        items = _items_of(self)
        if name.startswith(("extend", "difference_update", "__iadd__")):
            args = tuple(items if each is self else each for each in args)
        if name in _BINARY:
            args = tuple(map(_unwrapped, args))
        result = getattr(items, name)(*args, **kwargs)
        return self if result is items and name.startswith("__i") else result

    return forward


def on_real_copies(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        return method(*(real_copy(each) if issubclass(type(each), StandIn) else each for each in operands))

    return call


class _OfAny:
    """The forwarders that are written out: for their speed, or because the collection has no such method."""

    def __len__(self) -> int:
        return len(_items_of(self))

    def __contains__(self, value: object) -> bool:
        return value in _items_of(self)


class _OfSet:
    def __init__(self, members: Any = (), /) -> None:
        _items_of(self).clear()
        _items_of(self).update(members)


class _OfSequence:
    def __getitem__(self, index: Any) -> Any:
        return _items_of(self)[index]


class _OfList(_OfSequence):
    def __init__(self, items: Any = (), /) -> None:
        _items_of(self).clear()
        _items_of(self).extend(items)

    def __radd__(self, other: Any) -> Any:
        is_extending = isinstance(other, list) and call_sites.is_in_place(sys._getframe(1))
        return NotImplemented if is_extending else _items_of(self).__radd__(other)


class _OfDeque(_OfSequence):
    maxlen = property(lambda self: _items_of(self).maxlen)

    def __init__(self, iterable: Any = (), maxlen: int | None = None) -> None:
        items = _items_of(self)
        items.maxlen = deque[Any](maxlen=maxlen).maxlen
        items.clear()
        items.extend(iterable)


class _OfDict:
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        _items_of(self).update(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        value = _items_of(self).get(key, ABSENT)
        if value is not ABSENT:
            return value
        missing = type(self)._onecopy_classes.find("__missing__", self)  # type: ignore[attr-defined]
        if missing is ABSENT:
            raise KeyError(key)
        return missing(key)


class _OfDefaultDict(_OfDict):
    default_factory: Any = property(
        lambda self: _items_of(self).default_factory,
        lambda self, factory: setattr(_items_of(self), "default_factory", factory),
    )

    def __init__(self, factory: Any = None, /, *args: Any, **kwargs: Any) -> None:
        _items_of(self).default_factory = defaultdict(factory).default_factory
        _items_of(self).update(*args, **kwargs)

    def __missing__(self: Any, key: Any) -> Any:
        if (factory := _items_of(self).default_factory) is None:
            raise KeyError(key)
        value = self[key] = factory()
        return value


_WRITTEN_OUT: dict[type, type] = {
    list: _OfList,
    deque: _OfDeque,
    set: _OfSet,
    dict: _OfDict,
    OrderedDict: _OfDict,
    defaultdict: _OfDefaultDict,
}


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: _items_of(self)._reflected(name, _unwrapped(other), sys._getframe(1))


def forwarders_for(base: Any) -> dict[str, Any]:
    """What stands for the methods of a built-in container."""
    inherited = (parent for parent in reversed(base.__mro__) if parent is not object)
    own = {name: value for parent in inherited for name, value in vars(parent).items()}
    skipped = {*NEVER_TAKEN, "__getattribute__", "__init__", "fromkeys"}
    found = {name: _forwarder(name) for name, value in own.items() if callable(value) and name not in skipped}
    found |= {name: on_real_copies(getattr(base, name)) for name in _ON_REAL_COPIES.get(base, ())}
    found["__repr__"] = recursive_repr("{...}" if base is dict else "[...]")(on_real_copies(base.__repr__))
    if base in (set, frozenset):
        found |= {f"__r{name}__": _reflected(name) for name in _OPERATORS[1:]}
    for cls in (*reversed(_WRITTEN_OUT.get(base, object).__mro__[:-1]), _OfAny):
        found |= {name: value for name, value in vars(cls).items() if name in own or name == "__radd__"}
    return {name: value for name, value in found.items() if name not in NEVER_TAKEN}
