"""torch's own collation: whether its rules are in force, and where its output lies. It imports torch."""

import math
from abc import ABCMeta
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from onecopy._util.optional import require

torch = require("torch", "Collating a batch")
_module = require("torch.utils.data._utils.collate", "Collating a batch")  # Probe.COLLATE_RULES
_by_type = _module.default_collate_fn_map

# One value of each class that is collated natively, and the name of torch's function. Containers have none.
_EXPECTED: list[tuple[object, str | None]] = [
    *[(cls(), None) for cls in (dict, list, tuple)],
    *[(value, "collate_int_fn") for value in (0, False)],
    (0.0, "collate_float_fn"),
    *[(value, "collate_str_fn") for value in ("", b"", np.str_())],
    *[(np.dtype(letter).type(), "collate_numpy_scalar_fn") for letter in "?bhilqBHIefd"],
    *[(np.empty(0).view(cls), "collate_numpy_array_fn") for cls in (np.ndarray, np.memmap)],
]
_CLASS_CHECKS: tuple[object, ...] = type.__instancecheck__, ABCMeta.__instancecheck__
_known: tuple[dict[Any, Any], bool] = {}, False  # torch's table of functions as last seen, and the verdict
# Its classes that have an `isinstance` of their own, as one of tensordict's has. They may look at a value.
choosy_classes: list[type] = []


def is_own(function: object, module: object, name: str) -> bool:
    """Whether `function` is the one that the module defined under this name."""
    return (
        type(function) is FunctionType and function.__globals__ is vars(module) and function.__name__ == name
    )


def is_default_collate(function: object) -> bool:
    return is_own(function, _module, "default_collate")


def collate(samples: Any) -> Any:
    return _module.collate(samples, collate_fn_map=_module.default_collate_fn_map)


def has_stock_rules() -> bool:
    """Whether torch would now collate the common classes as it does by default, and on the CPU."""
    global _known
    if _known[0] != _by_type:
        _known = dict(_by_type), _has_stock_functions()
    return (
        _known[1]
        and _module.default_collate_fn_map is _by_type
        and is_own(_module.collate, _module, "collate")
        and is_on_plain_cpu()
    )


def is_on_plain_cpu() -> bool:
    """Whether torch's functions now make plain tensors on the CPU."""
    return (
        not torch._C._is_torch_function_mode_enabled()  # a default device is such a mode
        and not torch._C._len_torch_dispatch_stack()
        and torch._C._get_default_device() == "cpu"
        and torch.autograd.forward_ad._current_level < 0
        and not torch.is_autocast_enabled("cpu")
    )


def _has_stock_functions() -> bool:
    classes = [cls for key in _by_type for cls in (key if type(key) is tuple else (key,))]
    choosy_classes[:] = [cls for cls in classes if type(cls).__instancecheck__ not in _CLASS_CHECKS]
    if bytes not in classes or any(classes.index(cls) < classes.index(bytes) for cls in choosy_classes):
        return False  # after torch's own, they are asked only about containers
    for_tensors = _by_type.get(torch.Tensor)
    return is_own(getattr(for_tensors, "onecopy_wraps", for_tensors), _module, "collate_tensor_fn") and all(
        _function_for(value) is None if name is None else is_own(_function_for(value), _module, name)
        for value, name in _EXPECTED
    )


def _function_for(value: object) -> object:
    matches = (function for key, function in _by_type.items() if isinstance(value, key))
    return _by_type.get(type(value)) or next(matches, None)


def is_plain_named_tuple(cls: Any) -> bool:
    """Whether torch would collate its fields and call the class, which then only makes the tuple."""
    new = getattr(cls.__new__, "__globals__", {})
    return (
        (cls.__init__, cls.__iter__, type(cls)) == (tuple.__init__, tuple.__iter__, type)
        and hasattr(cls, "_fields")
        and "_tuple_new" in new
        and not issubclass(cls, Mapping)
        and _function_for(tuple.__new__(cls, [None] * len(cls._fields))) is None
    )


def _empty_strided(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype)


# Probe.QUICK_EMPTY
_guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
empty_strided = getattr(_guards, "_empty_strided_cpu", _empty_strided)


def on_new_storage(new_storage: Callable[[int], Any], shape: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty(0, dtype=dtype).set_(new_storage(math.prod(shape) * dtype.itemsize), 0, shape)


def has_threads() -> bool:
    return bool(torch.get_num_threads() > 1)


def copy(target: np.ndarray, source: np.ndarray) -> None:
    torch.from_numpy(target).copy_(torch.from_numpy(source))
