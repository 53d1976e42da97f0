"""Gives classes and functions the public paths by which pickles name them. Private paths may then change."""

from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def public_in(module: str) -> Callable[[_T], _T]:
    """A decorator that sets `__module__`. That module must export the object under the same name."""

    def rename(obj: Any) -> Any:
        if obj.__module__ != module:  # that of an extension type is read-only, and set already
            obj.__module__ = module
        if isinstance(obj, type):
            _rename_methods(obj)
        return obj

    return rename


def _rename_methods(cls: type) -> None:
    """Name its methods, inherited ones too, as its own. cloudpickle writes a bound method by that name."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            is_private = callable(member) and str(getattr(member, "__module__", "")).startswith("onecopy._")
            if is_private and getattr(cls, name) is member:
                member.__module__, member.__qualname__ = cls.__module__, f"{cls.__qualname__}.{name}"
