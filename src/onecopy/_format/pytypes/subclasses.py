"""Which deques and subclasses of list, dict and set can be lazy, and their items apart from their class."""

import inspect
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import CodeType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.attributes import cached_by_class
from onecopy._format.pytypes.call_sites import attributes_read_from
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.set_layout import fill_set, members_and_layout, new_set

BASES = (OrderedDict, defaultdict, dict, list, set, frozenset, deque)

_BASE_NAMES = frozenset(base.__name__ for base in BASES)
_RUN_ON_REAL_ONES = ("__new__", "__init__", "__setstate__", "__getstate__", "__reduce__", "__reduce_ex__")
# The methods that a built-in type's C code calls, or passes by, in ways that a stand-in cannot follow.
_NOT_TO_OVERRIDE: dict[type, tuple[str, ...]] = {
    OrderedDict: ("__getitem__", "__setitem__", "__delitem__", "__contains__", "__iter__"),
    set: ("__iter__",),
    frozenset: ("__iter__",),
}


def base_of(cls: type) -> Any:
    """The built-in container that `cls` is or derives from, or None."""
    return next((base for base in BASES if issubclass(cls, base)), None)


def _own_code(cls: type) -> Iterator[CodeType]:
    for parent in cls.__mro__:
        for name, value in vars(parent).items():
            parts = (value.fget, value.fset) if type(value) is property else (getattr(value, "func", value),)
            for part in parts if name not in _RUN_ON_REAL_ONES else ():
                if inspect.isfunction(part):
                    yield part.__code__
                    yield getattr(inspect.unwrap(part), "__code__", part.__code__)


def _is_compiled(value: Any, base: type) -> bool:
    """Whether a class's attribute is a method in C that is not the built-in container's own."""
    is_descriptor = type(value) in (MethodDescriptorType, WrapperDescriptorType)
    is_cythons = type(value).__name__ == "cython_function_or_method"
    return is_cythons or (is_descriptor and value.__objclass__ not in base.__mro__)


@cached_by_class
def why_not_lazy(cls: type) -> str | None:
    """What in a container class's own code needs the items to be in the instance itself, as a clause."""
    base = base_of(cls)
    own = [parent for parent in cls.__mro__ if parent not in base.__mro__]
    if not libraries.NEVER_NODES.isdisjoint(map(library_of, own)):
        return "its library needs the real object; keep the items in a plain container"
    if any(_is_compiled(value, base) for parent in own for value in vars(parent).values()):
        return "its methods are compiled, and take no stand-in; keep the items in a plain container"
    for name in _NOT_TO_OVERRIDE.get(base, ()):
        if getattr(cls, name) is not getattr(base, name):
            return f"its class overrides {base.__name__}.{name}; keep the items in a plain {base.__name__}"
    calls = set().union(*(attributes_read_from(code, _BASE_NAMES) for code in _own_code(cls)))
    if calls := {call for call in calls if not call.endswith((".fromkeys", ".__new__"))}:
        return f"its class calls {min(calls)}, which takes no stand-in; call it through super()"
    return None


def items_of(obj: Any) -> Any:
    """A list, dict or set of a container's items. No code of its class runs."""
    base = base_of(type(obj))
    if base in (set, frozenset):
        return fill_set(new_set(base), *members_and_layout(obj))
    if base is defaultdict:
        return defaultdict(vars(base)["default_factory"].__get__(obj), dict.items(obj))
    return base(base.items(obj)) if issubclass(base, dict) else list(base.__iter__(obj))


def maxlen_of(obj: Any) -> int | None:
    return vars(deque)["maxlen"].__get__(obj) if issubclass(type(obj), deque) else None


def blank_container(cls: type) -> Any:
    base = base_of(cls)
    return new_set(cls) if base in (set, frozenset) else base.__new__(cls)


def fill_container(blank: Any, items: Any, maxlen: int | None) -> None:
    """The way back from `items_of` and `maxlen_of`."""
    base = base_of(type(blank))
    if base in (set, frozenset):
        fill_set(blank, *members_and_layout(items))
    elif issubclass(base, dict):
        if base is defaultdict:
            base.__init__(blank, items.default_factory)
        for key, value in items.items():
            base.__setitem__(blank, key, value)
    else:
        base.__init__(blank, items, *(() if maxlen is None else (maxlen,)))
