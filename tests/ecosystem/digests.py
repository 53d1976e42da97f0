"""Reduces a batch to a hash of its values, dtypes, shapes, classes and order."""

import hashlib
from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath

import numpy as np
import torch

_SIMPLE = str, bytes, int, float, type(None), np.generic, np.dtype, torch.dtype, PurePath, Enum, type
# Addresses, and the way back from a part of a PyG graph to the whole.
_SKIPPED = {"applied_operations", "_applied_operations", "_parent"}


def digest(batch):
    state = hashlib.sha1()
    _feed(state.update, batch)
    return state.hexdigest()[:16]


def _feed(update, value):
    kind = type(value)
    update(f"<{kind.__module__}.{kind.__qualname__}>".encode())
    if isinstance(value, _SIMPLE):
        update(repr(value).encode())
    elif isinstance(value, torch.Tensor):
        _feed(update, value.as_subclass(torch.Tensor).numpy())
        _feed(update, _attributes(value))
    elif isinstance(value, np.ndarray):
        update(f"{value.dtype}{value.shape}".encode())
        if value.dtype.hasobject:
            _feed(update, value.tolist())
        else:
            update(value.tobytes())
    elif isinstance(value, Mapping):
        for key, item in value.items():
            _feed(update, key)
            if key not in _SKIPPED:
                _feed(update, item)
    elif isinstance(value, list | tuple):
        for item in value:
            _feed(update, item)
    elif attributes := _attributes(value):
        _feed(update, attributes)
    else:
        raise TypeError(f"cannot see into a {kind}")
    update(b"</>")


def _attributes(value):
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    filled = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return getattr(value, "__dict__", {}) | filled
