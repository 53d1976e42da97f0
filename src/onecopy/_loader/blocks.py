"""Blocks: the runs of bytes that a batch's arrays are sent in, and the table that describes them.

An entry of the table is a block and the *views* that the receiver lays over it. Entries and views are plain
tuples, since one of each is made and pickled for every array.

`spans` are flat lists of addresses and sizes in turn, as `vectored_io` takes them.
"""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from onecopy._format.wire.ndarray import array_at
from onecopy._shm.memory_map import mapping_at
from onecopy._thresholds import MOST_OWN_SLABS, OWN_SLAB

DTYPES = sorted(
    {
        dtype
        for dtype in vars(torch).values()
        if type(dtype) is torch.dtype and "qint" not in str(dtype) and "quint" not in str(dtype)
    },
    key=str,
)
DTYPE_NUMBERS = {dtype: number for number, dtype in enumerate(DTYPES)}

# (number in the batch, dtype, shape, strides, offset). A tensor's dtype is its number in `DTYPES`,
# and its strides and offset count elements. An ndarray fills its block, and has "C" or "F" for strides.
View = tuple[int, Any, tuple[int, ...], Any, int]

# (size, source, views). The source is one of the two below, a pickled handle, or a list with the elements of
# each view, for a block that is nearly all gaps.
Entry = tuple[int, Any, list[View]]
PACKED, IN_OWN_SLAB = 0, 1

_BYTE = np.dtype(np.uint8)


class Table:
    """The blocks of one batch, and the spans of their bytes in the sender."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.spans: list[int] = []  # of the packed blocks
        self.large: list[list[int]] = []  # the span of each block that has a slab of its own
        self.copies: list[object] = []  # kept alive, because spans point into them

    def add(self, address: int, size: int, views: list[View]) -> None:
        source: Any = PACKED
        if size >= OWN_SLAB and is_shared_data(address):
            # In a pickle of its own, because the arrays of one pickle would arrive on one mapping.
            source = bytes(ForkingPickler.dumps(array_at(address, (size,), (1,), _BYTE, None)))
        elif size >= OWN_SLAB and len(self.large) < MOST_OWN_SLABS:
            source = IN_OWN_SLAB
            self.large.append([address, size])
        elif size:
            self.spans += address, size
        self.entries.append((size, source, views))


def is_shared_data(address: int) -> bool:
    """Whether this address lies in read-only shared data, which can travel as a handle."""
    return (mapping := mapping_at(address)) is not None and not mapping.shared


def elements_of(view: View, block_address: int) -> np.ndarray:
    """A tensor's elements as raw bytes, with each expanded axis cut to one element."""
    _, dtype, shape, strides, offset = view
    itemsize = DTYPES[dtype].itemsize
    return array_at(
        block_address + offset * itemsize,
        tuple(length if stride else 1 for length, stride in zip(shape, strides, strict=True)),
        [stride * itemsize for stride in strides],
        np.dtype(f"V{itemsize}"),
        None,
    )
