"""Tells the user's functions and classes from those of libraries, and finds the functions inside wrappers."""

import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from onecopy._format.pytypes.attributes import dict_of
from onecopy._util.bytecode import is_user_module, names_in

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__attrs_post_init__", "__init_subclass__")
_BOUND = (MethodType, staticmethod, classmethod)
_WITH_FUNC = (functools.cached_property, functools.partialmethod, functools.singledispatchmethod)
# Wrappers that hold a function and no data.
DESCRIPTORS = (staticmethod, classmethod, property, *_WITH_FUNC)


def is_special(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


def module_name(code: Any) -> str:
    """Where a function, class or module was written. `functools.wraps` changes only `__module__`."""
    if type(code) is FunctionType:
        return str(code.__globals__.get("__name__"))
    return str(dict_of(code).get("__name__") if issubclass(type(code), ModuleType) else code.__module__)


def is_users(code: Any) -> bool:
    """Whether a function, class or module is the user's, and not that of an installed library."""
    name = module_name(code)
    if type(code) is FunctionType and "__name__" not in code.__globals__:
        name = str(code.__module__)
    return is_user_module(name if name in sys.modules else name.partition(".")[0])


def cells_by_name(function: FunctionType) -> dict[str, Any]:
    """The values of a function's closure, as far as they are set."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def defaults_of(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def wrapped_by(value: Any) -> list[Any]:
    """What a method, property, partial or decorated function calls."""
    cls = type(value)
    if issubclass(cls, _BOUND):
        return [value.__func__]
    if issubclass(cls, property):
        return [value.fget, value.fset]
    if issubclass(cls, _WITH_FUNC):
        return [value.func]
    if issubclass(cls, functools.partial):
        return [value.func, *filter(callable, (*value.args, *value.keywords.values()))]
    if cls is FunctionType:
        inner = (*cells_by_name(value).values(), *defaults_of(value), vars(value).get("__wrapped__"))
        return [each for each in inner if type(each) is FunctionType]
    if callable(value) and not issubclass(cls, type) and "__wrapped__" in dict_of(value):
        return [dict_of(value)["__wrapped__"]]
    return []


def is_method(value: Any) -> bool:
    return type(value) is FunctionType or bool(wrapped_by(value))


def _functions_in(value: Any) -> Iterator[FunctionType]:
    pending, seen = [value], {id(value)}
    while pending:
        if type(value := pending.pop()) is FunctionType:
            yield value
        inner = [each for each in wrapped_by(value) if id(each) not in seen]
        seen.update(map(id, inner))
        pending += inner


def setup_methods(cls: type) -> set[str]:
    """The names of the constructors of `cls`, and of the methods that they lead to.

    Special methods and overrides of a library's are left out, because no code of the user's need name them.
    """
    own = [vars(base) for base in cls.__mro__ if is_users(base)]
    inherited = {name for base in cls.__mro__ if not is_users(base) for name in vars(base)}
    found, pending = set(_CONSTRUCTORS), list(_CONSTRUCTORS)
    while pending:
        name = pending.pop()
        for function in (each for names in own for each in _functions_in(names.get(name))):
            for called in names_in(function.__code__) - found - inherited:
                if not is_special(called) and any(is_method(names.get(called)) for names in own):
                    found.add(called)
                    pending.append(called)
    return found
