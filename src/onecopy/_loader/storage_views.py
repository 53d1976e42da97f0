"""Divides the tensors that lie on one storage into blocks.

The stock loader sends the whole storage, which may be the whole dataset. A block has only the bytes under
some tensors that overlap. They arrive on one storage again, with their strides and their alignment, on both
of which a kernel's rounding can depend.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from onecopy._format.wire.ndarray import lowest_address
from onecopy._loader.blocks import DTYPE_NUMBERS, Table, View, elements_of, is_shared_data
from onecopy._thresholds import GAPS_KEPT_IN_COPY, OWN_SLAB, SPARSE_RATIO

_ALIGNMENT = 64  # bytes


class _Member(NamedTuple):
    """One of the tensors on a storage."""

    number: int
    tensor: torch.Tensor
    start: int  # in bytes, from the start of the storage
    axes: list[tuple[int, int]]  # the step in bytes and the length of each axis that moves, the widest last

    def span(self, axis_count: int | None = None) -> int:
        """The bytes from its first element to its last, along all axes or only the narrowest ones."""
        return self.tensor.itemsize + sum(step * (length - 1) for step, length in self.axes[:axis_count])

    @property
    def size(self) -> int:
        """The bytes of its distinct elements, at most."""
        return min(self.span(), self.tensor.itemsize * math.prod(length for _, length in self.axes))

    def view(self, block_start: int) -> View:
        tensor = self.tensor
        offset = (self.start - block_start) // tensor.itemsize
        return self.number, DTYPE_NUMBERS[tensor.dtype], tuple(tensor.shape), tensor.stride(), offset


def add_tensors(table: Table, tensors: list[tuple[int, torch.Tensor]]) -> None:
    """Enter one storage's tensors in the table, each with its number in the batch."""
    is_simple = tensors[0][1].is_contiguous() if len(tensors) == 1 else _are_contiguous_and_apart(tensors)
    members = []
    for number, tensor in tensors:
        size, itemsize, strides = tensor.nbytes, tensor.itemsize, tensor.stride()
        start = int(tensor.storage_offset()) * itemsize
        if is_simple or not size:
            lead = start % _ALIGNMENT if size else 0
            view = number, DTYPE_NUMBERS[tensor.dtype], tuple(tensor.shape), strides, lead // itemsize
            table.add(tensor.data_ptr() - lead, lead + size, [view])
        else:
            steps = zip(strides, tensor.shape, strict=True)
            axes = sorted((stride * itemsize, length) for stride, length in steps if stride and length > 1)
            members.append(_Member(number, tensor, start, axes))
    if members:
        for group in _overlapping(members, lambda member: (member.start, member.span())):
            for part in _split_by_column(group):
                _add_group(table, part)


def _are_contiguous_and_apart(tensors: list[tuple[int, torch.Tensor]]) -> bool:
    """Whether each is a block by itself, as the rows of a table are."""
    if not all(tensor.is_contiguous() for _, tensor in tensors):
        return False
    places = sorted((tensor.data_ptr(), tensor.nbytes) for _, tensor in tensors)
    return all(start + size <= following for (start, size), (following, _) in pairwise(places))


def _overlapping(members: list[_Member], place: Callable[[_Member], tuple[int, int]]) -> list[list[_Member]]:
    """The groups of members whose places, each a start and a length, overlap."""
    groups: list[list[_Member]] = []
    end = 0
    for (start, length), member in sorted(zip(map(place, members), members, strict=True)):
        if start >= end:
            groups.append([])
        groups[-1].append(member)
        end = max(end, start + length)
    return groups


def _bounds(group: list[_Member]) -> tuple[int, int]:
    """The start and the size of the block that would hold these."""
    start = min(member.start for member in group) // _ALIGNMENT * _ALIGNMENT
    return start, max(member.start + member.span() for member in group) - start


def _is_sparse(group: list[_Member], size: int) -> bool:
    return size > SPARSE_RATIO * sum(member.size for member in group) + GAPS_KEPT_IN_COPY


def _split_by_column(group: list[_Member]) -> Iterator[list[_Member]]:
    """Separate tensors that only interleave, as windows of a long signal with several channels do."""
    rows = {member.axes[-1][0] if member.axes else 0 for member in group}
    row = max(rows)
    if len(group) > 1 and len(rows) == 1 and row:
        _, size = _bounds(group)
        none_wraps = all(member.start % row + member.span(-1) <= row for member in group)
        if none_wraps and size >= OWN_SLAB and _is_sparse(group, size):
            yield from _overlapping(group, lambda member: (member.start % row, member.span(-1)))
            return
    yield group


def _add_group(table: Table, group: list[_Member]) -> None:
    start, size = _bounds(group)
    address = group[0].tensor.data_ptr() - group[0].start + start
    views = [member.view(start) for member in group]
    is_handle = sum(member.size for member in group) >= OWN_SLAB and is_shared_data(address)
    if is_handle or not _is_sparse(group, size):
        table.add(address, size, views)
    elif len(group) == 1 and (strides := _narrowed(group[0].tensor)):
        _add_narrowed(table, views[0], address, strides)
    elif size < OWN_SLAB:
        table.add(address, size, views)
    else:
        table.entries.append((size, [elements_of(view, address).copy() for view in views], views))


def _narrowed(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Its strides with each gap made narrow, or None if rows that have gaps also overlap.

    The gaps stay, so that `contiguous`, `view` and `reshape` act as they would on the original.
    """
    strides, line = list(tensor.stride()), _ALIGNMENT // tensor.itemsize
    old_end = new_end = 1  # the stride that the next axis would have with no gap
    for axis in sorted(range(tensor.ndim), key=strides.__getitem__):
        stride, length = strides[axis], tensor.shape[axis]
        if not stride or length == 1:
            continue
        if stride < old_end and old_end != new_end:
            return None
        if stride == old_end:
            strides[axis] = new_end
        elif stride > old_end:
            gap = 1 if old_end == 1 else (stride - new_end - 1) % line + 1  # rows keep their alignment
            strides[axis] = new_end + gap
        old_end, new_end = max(old_end, stride * length), max(new_end, strides[axis] * length)
    for axis, stride in enumerate(tensor.stride()):
        if tensor.shape[axis] == 1 and stride >= old_end:
            strides[axis] = new_end
    return tuple(strides)


def _add_narrowed(table: Table, view: View, address: int, strides: tuple[int, ...]) -> None:
    number, dtype, shape, _, offset = view
    narrow, elements = (number, dtype, shape, strides, offset), elements_of(view, address)
    last = offset + sum(stride * (length - 1) for stride, length in zip(strides, shape, strict=True))
    table.copies.append(copy := np.zeros((last + 1) * elements.itemsize, np.uint8))
    elements_of(narrow, lowest_address(copy))[...] = elements
    table.add(lowest_address(copy), copy.size, [narrow])
