"""A SharedList's `__array_function__`. `np.block` tests `type(x) is list`, and would take it for an array."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


class ForNumPyOnly:
    """NumPy looks on the class. Other libraries ask an instance, and would take it for an array too."""

    def __get__(self, instance: object, cls: type) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError("__array_function__")
        return _dispatch


def _dispatch(rows: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function is np.block:
        return np.block(*map(partial(_with_real_lists, type(rows)), (*args, *kwargs.values())))
    others = tuple(cls for cls in types if cls is not type(rows))
    return np.empty(0).__array_function__(function, others, args, kwargs)


def _with_real_lists(lazy_type: type, value: Any) -> Any:
    if type(value) not in (list, lazy_type):
        return value
    return value.__class__([_with_real_lists(lazy_type, item) for item in value])
