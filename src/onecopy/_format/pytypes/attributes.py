"""Reads and sets an instance's attributes and slots directly, and replays its pickle reduction."""

import copyreg
import types
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")
_Result = TypeVar("_Result", covariant=True)
NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]


class _ClassCache(Protocol[_Result]):
    """The type of a function that `cached_by_class` has wrapped."""

    def __call__(self, cls: type, /) -> _Result: ...
    def cache_clear(self) -> None: ...


def cached_by_class(function: Callable[[type], _T]) -> _ClassCache[_T]:
    """`lru_cache` for a function of one class, with a type that mypy accepts."""
    return lru_cache(maxsize=4096)(function)


@cached_by_class
def slots_of(cls: type) -> dict[str, Any]:
    """Each slot's descriptor, by its (mangled) name."""
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def dict_of(obj: object) -> dict[str, Any]:
    """The instance's own dict, or an empty one if it has none."""
    with suppress(AttributeError):
        found = object.__getattribute__(obj, "__dict__")
        if isinstance(found, dict):
            return found
    return {}


def attributes_of(obj: object) -> dict[str, Any]:
    """A copy of the instance's dict, with the slots that are set."""
    found = dict(dict_of(obj))
    for name, slot in slots_of(type(obj)).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(obj)
    return found


def set_attribute(obj: object, name: str, value: object) -> None:
    """Set a slot or dict entry without `__setattr__`, so that frozen classes and properties do not react."""
    slot = slots_of(type(obj)).get(name)
    if slot is None:
        dict_of(obj)[name] = value
    else:
        slot.__set__(obj, value)


def with_attributes(blank: _T, attributes: dict[str, Any]) -> _T:
    for name, value in attributes.items():
        set_attribute(blank, name, value)
    return blank


def reduction_of(obj: Any) -> tuple[Any, ...]:
    """The six parts of a node's pickle reduction, with lists in place of the iterators.

    The callable is None where it would only make an empty instance.
    """
    cls: Any = type(obj)
    reducer = copyreg.dispatch_table.get(cls)
    reduction = reducer(obj) if reducer else cls.__reduce_ex__(obj, 4)
    if not isinstance(reduction, tuple):
        raise TypeError("a node's __reduce__ must return a tuple")
    make, arguments, state, items, pairs, setter = reduction + (None,) * (6 - len(reduction))
    if make is NEW_OBJECT and arguments[0] is type(obj):
        make, arguments = None, ()
    if items:
        items = list(items)
    if pairs:
        pairs = list(pairs)
    return make, arguments, state, items, pairs, setter


def restore(blank: Any, stored: tuple[Any, ...], weaken: Callable[[Any], Any] = weakref.ref) -> None:
    """Give an empty instance the state that unpickling would, and then its links to other nodes.

    Hooks often drop a link to the parent and leave it to the parent's hook, which may never run here.
    """
    reduction, links = stored
    _replay(blank, *reduction)
    for name, node, is_weak in links:
        set_attribute(blank, name, weaken(node) if is_weak else node)


def _replay(blank: Any, make: Any, arguments: Any, state: Any, items: Any, pairs: Any, setter: Any) -> None:
    if make is type(blank):
        make.__init__(blank, *arguments)
    elif make is not None:
        with_attributes(blank, attributes_of(make(*arguments)))
    for item in items or ():
        blank.append(item)
    for key, value in pairs or ():
        blank[key] = value
    if state is None:
        return
    if setter is not None:
        setter(blank, state)
    elif hasattr(type(blank), "__setstate__"):
        blank.__setstate__(state)
    else:
        for part in state if isinstance(state, tuple) else (state,):
            with_attributes(blank, part or {})
