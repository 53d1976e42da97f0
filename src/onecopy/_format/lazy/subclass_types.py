"""Builds the stand-ins for deques, and for instances of users' subclasses of list, dict and set.

A real instance with no items would look empty to C code, so a stand-in is of another type, and holds a lazy
collection. It takes its methods from the *bridge*: a subclass that is never instantiated, in which forwarders to
that collection come between the user's classes and the built-in one. `super()` finds them there too.
"""

import abc
import collections.abc
import copy
import sys
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from reprlib import recursive_repr
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from onecopy._format.lazy.deque_items import DequeItems
from onecopy._format.lazy.set_algebra import as_real
from onecopy._format.pytypes import call_sites
from onecopy._format.pytypes.attributes import attributes_of, slots_of, with_attributes
from onecopy._format.pytypes.mutability import has_hooks
from onecopy._format.pytypes.shared_object import QuietBase, StandIn
from onecopy._format.pytypes.subclasses import base_of, blank_container, fill_container
from onecopy._util.messages import printable, stack_level
from onecopy.errors import CopyWarning

_ITEMS = "_onecopy_items"
_items_of: Callable[[Any], Any] = vars(StandIn)[_ITEMS].__get__
_ABSENT = object()

# Of a type and not of its instances, or else the stand-in's own.
_NEVER_TAKEN = frozenset(
    "__class__ __class_getitem__ __dict__ __doc__ __init_subclass__ __module__ __new__ __qualname__ __slots__ "
    "__subclasshook__ __weakref__ __abstractmethods__ __copy__ __deepcopy__ __reduce__ __reduce_ex__ "
    "__getstate__ __sizeof__".split()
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

_types: dict[type, type] = {}


def blank_stand_in(cls: type) -> Any:
    if cls not in _types:
        _types.setdefault(cls, _make_type(cls))
    return object.__new__(_types[cls])


def fill_stand_in(blank: Any, items: Any, maxlen: int | None) -> None:
    object.__setattr__(blank, _ITEMS, DequeItems(items, maxlen) if isinstance(blank, deque) else items)


def collection_of(stand_in: Any) -> Any:
    items = _items_of(stand_in)
    return items.items if type(items) is DequeItems else items


def parts_of(stand_in: Any) -> tuple[Any, int | None, dict[str, Any]]:
    """Its lazy collection, a deque's `maxlen`, and its attributes."""
    attributes = attributes_of(stand_in)
    items = attributes.pop(_ITEMS)
    if type(items) is DequeItems:
        return items.items[items.first :], items.maxlen, attributes
    return items, None, attributes


def real_copy(stand_in: Any) -> Any:
    """A real instance with the same items and attributes."""
    items, maxlen, attributes = parts_of(stand_in)
    real = blank_container(stand_in.__class__)
    fill_container(real, as_real(items), maxlen)
    return with_attributes(real, attributes)


def reduce_stand_in(stand_in: Any) -> tuple[Any, ...]:
    """Its reduction for a pickler that sends collections as handles."""
    return blank_stand_in, (stand_in.__class__,), attributes_of(stand_in), None, None, with_attributes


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


def _on_real_copy(method: Callable[..., Any]) -> Callable[..., Any]:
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
        items.maxlen = deque((), maxlen).maxlen
        items.clear()
        items.extend(iterable)


class _OfDict:
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        _items_of(self).update(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        value = _items_of(self).get(key, _ABSENT)
        if value is not _ABSENT:
            return value
        if not hasattr(type(self), "__missing__"):
            raise KeyError(key)
        return type(self).__missing__(self, key)  # type: ignore[attr-defined]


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


def _forwarders(base: Any) -> dict[str, Any]:
    """What stands for the methods of a built-in container."""
    inherited = (parent for parent in reversed(base.__mro__) if parent is not object)
    own = {name: value for parent in inherited for name, value in vars(parent).items()}
    skipped = {*_NEVER_TAKEN, "__getattribute__", "__init__", "fromkeys"}
    found = {name: _forwarder(name) for name, value in own.items() if callable(value) and name not in skipped}
    found |= {name: _on_real_copy(getattr(base, name)) for name in _ON_REAL_COPIES.get(base, ())}
    found["__repr__"] = recursive_repr("{...}" if base is dict else "[...]")(_on_real_copy(base.__repr__))
    if base in (set, frozenset):
        found |= {f"__r{name}__": _reflected(name) for name in _OPERATORS[1:]}
    for cls in (*reversed(_WRITTEN_OUT.get(base, object).__mro__[:-1]), _OfAny):
        found |= {name: value for name, value in vars(cls).items() if name in own or name == "__radd__"}
    return {name: value for name, value in found.items() if name not in _NEVER_TAKEN}


def _class_attribute(cls: type, name: str) -> Any:
    for parent in cls.__mro__:
        if name in parent.__dict__:
            return parent.__dict__[name]
    return _ABSENT


class _Inherited:
    """A class attribute of a stand-in. It is looked up each time, because the user's class may change."""

    def __init__(self, bridge: type, cls: type, name: str, replace: Callable[[Any], Any]) -> None:
        self._bridge, self._cls, self._name, self._replace = bridge, cls, name, replace

    def __get__(self, stand_in: Any, owner: type | None = None) -> Any:
        found = self._replace(_class_attribute(self._bridge, self._name))
        if found is _ABSENT:
            raise AttributeError(f"{self._cls.__name__!r} object has no attribute {self._name!r}")
        return found.__get__(stand_in, self._cls) if hasattr(type(found), "__get__") else found


class _WatchedKeys(_Inherited):
    """`keys` of a class with its own `__getitem__`, which `dict(x)` and `**x` pass by only in a real dict."""

    def __get__(self, stand_in: Any, owner: type | None = None) -> Any:
        keys = super().__get__(stand_in, owner)
        if stand_in is None or call_sites.is_loading_attribute(sys._getframe(1)):
            return keys

        def warn_and_list() -> Any:
            name = printable(self._cls.__qualname__)
            warnings.warn(
                f"A shared {name} is copied through its own keys() and __getitem__, which dict(x), **x and "
                "update(x) skip in the original. Pass x.items() for the stored values, or name it in keep=.",
                CopyWarning,
                stack_level(),
            )
            return keys()

        return warn_and_list


class _Behaviour:
    """The methods of every stand-in."""

    def __copy__(self) -> Any:
        return copy.copy(real_copy(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        cls, base = self.__class__, base_of(self.__class__)
        refilled_by = ("__deepcopy__", "__iter__", "__setitem__", "items", "append")
        is_refilled = any(getattr(cls, name, None) is not getattr(base, name, None) for name in refilled_by)
        if not is_refilled and not has_hooks(cls) and (base in (list, dict) or cls is base):
            copied = memo[id(self)] = blank_stand_in(cls)
            return with_attributes(copied, copy.deepcopy(attributes_of(self), memo))
        real = real_copy(self)
        if hasattr(real, "__deepcopy__"):
            return copy.deepcopy(real, memo)
        # The real one's steps, under this object's id, so that cycles through it end (Probe.COPY_STEPS).
        return copy._reconstruct(self, memo, *real.__reduce_ex__(4))  # type: ignore[attr-defined]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return real_copy(self).__reduce_ex__(protocol)


def _make_type(cls: Any) -> type:
    base = base_of(cls)
    forwarders = _forwarders(base)
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
    names["__new__"] = lambda _, /, *args, **kwargs: cls(*args, **kwargs)
    bridge: Any = type(base.__name__, (base,), {**forwarders, "__slots__": ()})
    if cls is not base:
        # Skip the metaclass and __init_subclass__, so that no registry sees the bridge.
        make: Any = abc.ABCMeta.__new__ if isinstance(cls, abc.ABCMeta) else type.__new__
        bridge = make(type(cls), cls.__name__, (QuietBase, cls, bridge), names)

    def replace(value: Any) -> Any:
        """A forwarder in place of a built-in method, as in `__getattr__ = dict.__getitem__`."""
        is_built_in = (
            getattr(value, "__objclass__", object) in base.__mro__[:-1] if callable(value) else False
        )
        return forwarders.get(value.__name__, value) if is_built_in else value

    namespace: dict[str, Any] = {}
    for name in {name for parent in bridge.__mro__[:-1] for name in vars(parent)} - _NEVER_TAKEN:
        value = replace(_class_attribute(bridge, name))
        is_special = name.startswith("__") and name.endswith("__")
        if type(value) in (MemberDescriptorType, GetSetDescriptorType):
            continue
        if not is_special and not hasattr(type(value), "__set__"):
            namespace[name] = _Inherited(bridge, cls, name, replace)
        elif getattr(value, "__objclass__", None) not in base.__mro__:
            namespace[name] = value
    if _is_read_past_its_methods(cls, base):
        namespace["keys"] = _WatchedKeys(bridge, cls, "keys", replace)
    namespace |= {name: value for name, value in vars(_Behaviour).items() if callable(value)} | names
    namespace["__doc__"] = cls.__doc__
    namespace["__class__"] = property(
        lambda _: bridge if call_sites.is_calling_super(sys._getframe(1)) else cls
    )
    namespace["__slots__"] = (*slots_of(cls), "__weakref__", *(["__dict__"] if cls.__dictoffset__ else []))
    made = type(cls.__name__, (StandIn,), namespace)
    if base not in (set, frozenset):  # for `match`
        (collections.abc.Mapping if issubclass(base, dict) else collections.abc.Sequence).register(made)
    return made


def _is_read_past_its_methods(cls: Any, base: Any) -> bool:
    if not issubclass(base, dict) or cls.__iter__ is not dict.__iter__:
        return False
    return cls.__getitem__ is not base.__getitem__ or cls.keys is not base.keys
