"""A stricter equality than `==`."""

import dataclasses
import struct
import sys
from collections import OrderedDict, defaultdict, deque

import numpy as np


def assert_same(got, expected, path="value"):
    """Equal in value, type and order, all the way down. NaN equals NaN, and 0.0 differs from -0.0."""
    assert type(got) is type(expected), f"{path}: {type(got)} is not {type(expected)}"
    torch = sys.modules.get("torch")
    if isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.hasobject or expected.dtype.names or expected.dtype.char in "gG":
            assert_same(got.tolist(), expected.tolist(), path)
        else:
            assert got.tobytes() == expected.tobytes(), path
    elif torch and isinstance(expected, torch.Tensor):
        assert (got.dtype, got.shape, got.requires_grad) == (
            expected.dtype,
            expected.shape,
            expected.requires_grad,
        )
        assert _tensor_bytes(got) == _tensor_bytes(expected), path
    elif isinstance(expected, np.generic):
        assert got.dtype == expected.dtype, path
        assert repr(got) == repr(expected), path
    elif isinstance(expected, float):
        assert struct.pack("d", got) == struct.pack("d", expected), path
    elif isinstance(expected, (dict, OrderedDict)):
        assert_same(list(got), list(expected), f"{path}.keys()")
        assert_same(list(got.values()), list(expected.values()), f"{path}.values()")
        assert not isinstance(expected, defaultdict) or got.default_factory is expected.default_factory
    elif isinstance(expected, (list, tuple, deque)):
        assert len(got) == len(expected), path
        for i, (mine, theirs) in enumerate(zip(got, expected, strict=True)):
            assert_same(mine, theirs, f"{path}[{i}]")
    elif dataclasses.is_dataclass(expected) and not isinstance(expected, type):
        for field in dataclasses.fields(expected):
            assert_same(getattr(got, field.name), getattr(expected, field.name), f"{path}.{field.name}")
    else:
        assert got == expected, path


def _tensor_bytes(tensor):
    torch = sys.modules["torch"]
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach().as_subclass(torch.Tensor))
    return flat.view(torch.uint8).tolist() if flat.numel() else []
