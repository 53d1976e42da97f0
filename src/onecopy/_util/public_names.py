"""Gives classes and functions the public paths by which pickles name them. Private paths may then change."""

from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def public_in(module: str) -> Callable[[_T], _T]:
    """A decorator that sets `__module__`. That module must export the object under the same name."""

    def rename(obj: Any) -> Any:
        private = obj.__module__
        if isinstance(obj, type):
            for member in vars(obj).values():
                if callable(member) and getattr(member, "__module__", None) == private:
                    member.__module__ = module  # a method, such as `Ring.append`, can be pickled too
        obj.__module__ = module
        return obj

    return rename
