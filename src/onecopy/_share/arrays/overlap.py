"""Groups arrays, tensors and buffers by the memory that they have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onecopy._format.wire.ndarray import extent
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._util.optional import derives_from


def span_of(obj: Any) -> tuple[int, int]:
    """The lowest address of its elements, and that past the highest. Equal if it has none on the CPU."""
    try:
        if derives_from(type(obj), "torch", "UntypedStorage"):
            return (obj.data_ptr(), obj.data_ptr() + obj.nbytes()) if obj.device.type == "cpu" else (0, 0)
        if not is_array_type(type(obj)):
            obj = np.asarray(memoryview(obj))
        elif not issubclass(type(obj), np.ndarray):
            obj = dense.array if (dense := as_dense(obj)) is not None else np.empty(0)
    except Exception:  # a buffer that was released, or a tensor that only stands for one
        return 0, 0
    low, _, high = extent(obj)
    return low, high


def overlapping(
    spans: Sequence[tuple[int, int]], chosen: Sequence[bool]
) -> Iterator[tuple[list[int], int, int]]:
    """Each group of spans that overlap, directly or through others, if it has one that is `chosen`.

    Yields the spans' indices, and the addresses that they cover.
    """
    low, high = np.array(spans, np.uint64).reshape(-1, 2).T
    order = np.flatnonzero(low < high)
    order = order[np.argsort(low[order], kind="stable")]
    if len(order) == 0:
        return
    reach = np.maximum.accumulate(high[order])
    starts = np.flatnonzero(np.concatenate([[True], low[order][1:] >= reach[:-1]]))
    ends = np.append(starts[1:], len(order))
    is_chosen = np.logical_or.reduceat(np.array(chosen, bool)[order], starts)
    for start, end in zip(starts[is_chosen].tolist(), ends[is_chosen].tolist(), strict=True):
        yield order[start:end].tolist(), int(low[order[start]]), int(reach[end - 1])
