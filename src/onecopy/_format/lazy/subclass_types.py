"""Builds the stand-ins for deques, and for instances of users' subclasses of list, dict and set.

A real instance with no items would look empty to C code, so a stand-in is of another type, and holds a lazy
collection. It takes its methods from the *bridge*: a subclass with no instances, in which forwarders to
that collection come between the user's classes and the built-in one. `super()` finds them there too.
"""

import abc
import collections.abc
import copy
import sys
import warnings
from collections.abc import Iterable
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from onecopy._format.lazy.forwarders import ABSENT, NEVER_TAKEN, forwarders_for, on_real_copies
from onecopy._format.lazy.stand_in import real_copy
from onecopy._format.pytypes import call_sites
from onecopy._format.pytypes.attributes import attributes_of, slots_of, with_attributes
from onecopy._format.pytypes.mutability import has_hooks
from onecopy._format.pytypes.shared_object import QuietBase, StandIn
from onecopy._format.pytypes.subclasses import base_of
from onecopy._util.messages import printable, stack_level
from onecopy.errors import CopyWarning

_types: dict[type, type] = {}


def blank_stand_in(cls: type) -> Any:
    if cls not in _types:
        _types.setdefault(cls, _make_type(cls))
    return object.__new__(_types[cls])


def reduce_stand_in(stand_in: Any) -> tuple[Any, ...]:
    """Its reduction for a pickler that sends collections as handles."""
    return blank_stand_in, (stand_in.__class__,), attributes_of(stand_in), None, None, with_attributes


class _Classes:
    """Some of a bridge's classes, in their order. Each use looks a name up, since a class may change."""

    def __init__(self, cls: type, order: Iterable[type], forwarders: dict[str, Any]) -> None:
        self.cls, self._dicts = cls, [vars(parent) for parent in order]
        # In place of a built-in method, as in `__getattr__ = dict.__getitem__`. By id, as any value may come.
        own = (pair for parent in base_of(cls).__mro__[:-1] for pair in vars(parent).items())
        self._replaced = {id(value): forwarders[name] for name, value in own if value and name in forwarders}

    def names(self) -> set[str]:
        return {name for attributes in self._dicts[:-1] for name in attributes} - NEVER_TAKEN

    def raw(self, name: str) -> Any:
        for attributes in self._dicts:
            if name in attributes:
                return self._replaced.get(id(attributes[name]), attributes[name])
        return ABSENT

    def find(self, name: str, stand_in: Any) -> Any:
        """The class attribute as the stand-in has it, or ABSENT."""
        found = self.raw(name)
        return found.__get__(stand_in, self.cls) if hasattr(type(found), "__get__") else found

    def lack(self, name: str) -> AttributeError:
        return AttributeError(f"{self.cls.__name__!r} object has no attribute {name!r}")


class _Inherited:
    """A class attribute of a stand-in."""

    def __init__(self, classes: _Classes, name: str) -> None:
        self._classes, self._name = classes, name

    def __get__(self, stand_in: Any, owner: type | None = None) -> Any:
        if (found := self._classes.find(self._name, stand_in)) is ABSENT:
            raise self._classes.lack(self._name)
        return found


class _WatchedKeys(_Inherited):
    """`keys` of a class with its own `__getitem__`, which `dict(x)` and `**x` pass by only in a real dict."""

    def __get__(self, stand_in: Any, owner: type | None = None) -> Any:
        keys = super().__get__(stand_in, owner)
        if stand_in is None or call_sites.is_loading_attribute(sys._getframe(1)):
            return keys

        def warn_and_list() -> Any:
            name = printable(self._classes.cls.__qualname__)
            warnings.warn(
                f"A shared {name} is copied through its own keys() and __getitem__, which dict(x), **x and "
                "update(x) skip in the original. Pass x.items() for the stored values, or name it in keep=.",
                CopyWarning,
                stack_level(),
            )
            return keys()

        return warn_and_list


class _StandInType(type):
    """Makes `type(self)` act for the original class, in all but `is`."""

    _onecopy_classes: _Classes

    def __instancecheck__(cls, obj: object) -> bool:
        return isinstance(obj, cls._onecopy_classes.cls)

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, cls._onecopy_classes.cls)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._onecopy_classes.cls, name)

    def __setattr__(cls, name: str, value: object) -> None:
        setattr(cls._onecopy_classes.cls, name, value)

    def __delattr__(cls, name: str) -> None:
        delattr(cls._onecopy_classes.cls, name)


class _Behaviour:
    """The methods of every stand-in."""

    def __getattr__(self, name: str) -> Any:
        """For what the class has gained since, and for its own `__getattr__`."""
        classes: _Classes = type(self)._onecopy_classes  # type: ignore[attr-defined]
        if name not in vars(type(self)) and (found := classes.find(name, self)) is not ABSENT:
            return found
        if (fallback := classes.find("__getattr__", self)) is ABSENT:
            raise classes.lack(name)
        return fallback(name)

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


def _namespace_of(classes: _Classes, base: type) -> dict[str, Any]:
    namespace: dict[str, Any] = {"__slots__": ()}
    for name in classes.names():
        value = classes.raw(name)
        is_built_in = callable(value) and getattr(value, "__objclass__", None) in base.__mro__
        if is_built_in or type(value) in (MemberDescriptorType, GetSetDescriptorType):
            continue
        is_setting = (
            name.startswith("__") and name.endswith("__") and not callable(value)
        )  # as `__hash__ = None`
        namespace[name] = (
            value if is_setting or hasattr(type(value), "__set__") else _Inherited(classes, name)
        )
    return namespace


def _make_type(cls: Any) -> type:
    base = base_of(cls)
    forwarders = forwarders_for(base)
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
    names["__new__"] = lambda _, /, *args, **kwargs: cls(*args, **kwargs)
    bridge: Any = type(base.__name__, (base,), {**forwarders, "__slots__": ()})
    if cls is not base:
        # Skip the metaclass and __init_subclass__, so that no registry sees the bridge.
        make: Any = abc.ABCMeta.__new__ if isinstance(cls, abc.ABCMeta) else type.__new__
        bridge = make(type(cls), cls.__name__, (QuietBase, cls, bridge), names)
    classes = _Classes(cls, bridge.__mro__, forwarders)
    above = _Classes(cls, bridge.__mro__[bridge.__mro__.index(cls) + 1 :], forwarders)
    parent = type(cls.__name__, (StandIn,), _namespace_of(above, base))  # for `super(type(self), self)`
    if base not in (set, frozenset):  # for `match`
        (collections.abc.Mapping if issubclass(base, dict) else collections.abc.Sequence).register(parent)
    namespace = _namespace_of(classes, base)
    for name in ("__eq__", "__ne__"):  # they may ask `type(self) is type(other)`
        if "type" in getattr(getattr(getattr(cls, name), "__code__", None), "co_names", ()):
            namespace[name] = on_real_copies(getattr(cls, name))
    if _is_read_past_its_methods(cls, base):
        namespace["keys"] = _WatchedKeys(classes, "keys")
    namespace |= {name: value for name, value in vars(_Behaviour).items() if callable(value)} | names
    namespace["__doc__"], namespace["_onecopy_classes"] = cls.__doc__, classes
    namespace["__class__"] = property(
        lambda _: bridge if call_sites.is_calling_super(sys._getframe(1)) else cls
    )
    namespace["__slots__"] = (*slots_of(cls), "__weakref__", *(["__dict__"] if cls.__dictoffset__ else []))
    return _StandInType(cls.__name__, (parent,), namespace)


def _is_read_past_its_methods(cls: Any, base: Any) -> bool:
    if not issubclass(base, dict) or cls.__iter__ is not dict.__iter__:
        return False
    return cls.__getitem__ is not base.__getitem__ or cls.keys is not base.keys
