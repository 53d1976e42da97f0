"""Makes a batch's arrays from its table, in the receiver.

Each small block gets memory of its own, so that keeping one array holds nothing else.
"""

import mmap
import pickle
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from onecopy._format.wire.ndarray import lowest_address
from onecopy._loader.blocks import DTYPES, IN_OWN_SLAB, PACKED, Entry, View, elements_of
from onecopy._loader.slabs.aligned_block import AlignedBlock
from onecopy._loader.slabs.pool import SlabPool
from onecopy._loader.slabs.trainer_side import lease
from onecopy._loader.torch_internals import free_sent_storages
from onecopy._os import vectored_io
from onecopy._os.descriptors import Descriptor
from onecopy._shm.lost import Lost
from onecopy._thresholds import TINY_ARRAY

_CPU = torch.device("cpu")
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # named from Python 3.13


def allocate(
    entries: list[Entry], slabs: list[Descriptor], slab_pool: SlabPool
) -> tuple[dict[int, Any], list[int]]:
    """The arrays by number, and the spans of the packed blocks, whose bytes are still to be copied in."""
    if slabs:  # small batches are not worth the search
        free_sent_storages()
    parts: dict[int, Any] = {}
    spans: list[int] = []
    for size, source, views in entries:
        memory: Any
        number, dtype, shape, strides, _ = views[0]
        if not size:
            parts[number] = torch.empty_strided(shape, strides, dtype=DTYPES[dtype], device=_CPU)
            continue
        if size <= TINY_ARRAY and type(dtype) is not int:
            parts[number] = array = np.empty(shape, dtype, strides)
            spans += lowest_address(array), size
            continue
        if source == PACKED:
            memory = AlignedBlock(size)
            spans += memory.address, size
        elif source == IN_OWN_SLAB:
            memory = _memory_of(slabs.pop(0), size, slab_pool)
        elif type(source) is list:
            memory = _scattered(size, source, views)
        elif type(memory := pickle.loads(source)) is Lost:
            parts.update((view[0], memory) for view in views)
            continue
        if type(dtype) is int:
            _lay_tensors(memory, views, parts)
        else:
            parts[number] = np.frombuffer(memory, dtype).reshape(shape, order=strides)
    return parts, spans


def _memory_of(slab: Descriptor, size: int, slab_pool: SlabPool) -> Any:
    """The slab itself as a buffer, or a copy if the user keeps too many."""
    if (view := lease(slab, size, slab_pool)) is not None:
        return view
    block = AlignedBlock(size)
    vectored_io.read(slab.fd, 0, [block.address, size])
    slab_pool.give_back(slab)
    return block


def _scattered(size: int, elements: list[np.ndarray], views: list[View]) -> np.ndarray:
    """A block that is nearly all gaps. Only the pages with elements on them take memory."""
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
    with suppress(OSError):
        mapping.madvise(mmap.MADV_NOHUGEPAGE)
    block = np.frombuffer(mapping, np.uint8)
    for view, values in zip(views, elements, strict=True):
        elements_of(view, lowest_address(block))[...] = values
    return block


def _lay_tensors(memory: Any, views: list[View], parts: dict[int, Any]) -> None:
    """Put tensors on one storage over the buffer. To autograd none is a view, as with the stock loader."""
    is_alone = len(views) == 1
    flat = torch.frombuffer(memory, dtype=DTYPES[views[0][1]] if is_alone else torch.uint8)
    storage = flat.untyped_storage()
    # Sending a tensor on makes torch move its storage. NumPy views of it must still find their memory.
    storage.onecopy_memory = memory  # type: ignore[attr-defined]
    for number, dtype, shape, strides, offset in views:
        if is_alone:
            parts[number] = flat.as_strided_(shape, strides, offset)
        else:
            empty = torch.empty(0, dtype=DTYPES[dtype], device=_CPU)
            parts[number] = empty.set_(storage, offset, shape, strides)
