"""zeros() and full(): arrays and tensors that every process may write to."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from onecopy._format.pytypes.rebuilders import rebuild_tensor
from onecopy._format.wire.ndarray import array_at
from onecopy._share.arrays.dtypes import element_type_for
from onecopy._shm import writable_segment
from onecopy._transport.writable_arrays import guard_storages
from onecopy._util.messages import printable
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError


@public_in("onecopy")
def zeros(shape: int | Sequence[int], dtype: Any = float) -> Any:
    """An array, or for a torch dtype a tensor, whose writes every process sees. So do its views.

    >>> epoch = zeros((), int)
    >>> epoch += 1
    >>> int(epoch)
    1
    """
    try:
        sizes = tuple(map(operator.index, cast(Any, shape if np.ndim(shape) else [shape])))
        element_type = element_type_for(dtype)
        np.broadcast_to(np.uint8(), sizes)  # raises if no array can have this shape
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            printable(f"There is no shared array of shape {shape!r} and dtype {dtype!r}: {error}")
        ) from None
    size = max(math.prod(sizes) * element_type.stored.itemsize, 1)
    mapping = writable_segment.create(size, size).shared(populate=True)
    strides = tuple(math.prod(sizes[axis + 1 :]) * element_type.stored.itemsize for axis in range(len(sizes)))
    array = array_at(mapping.address, sizes, strides, element_type.stored, mapping)
    if "torch" in sys.modules:
        guard_storages()
    return array if element_type.torch_dtype is None else rebuild_tensor(array, None, *element_type.details())


@public_in("onecopy")
def full(shape: int | Sequence[int], value: Any, dtype: Any = None) -> Any:
    """As `zeros`, filled with `value`. Without a `dtype`, it has the value's.

    >>> full(3, -1, "int8")
    array([-1, -1, -1], dtype=int8)
    """
    if dtype is None:
        dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    array = zeros(shape, dtype)
    if not isinstance(array, np.ndarray):
        value = sys.modules["torch"].as_tensor(value, dtype=dtype, device="cpu").detach()
    array[...] = value
    return array
