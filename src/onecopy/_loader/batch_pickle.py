"""Pickles a batch into one datagram and a few slabs, and unpickles it.

The batch is pickled with its arrays taken out, and a table describes those. Their bytes follow the pickle, in
the datagram if all is small and else in one slab. A large array has a slab of its own. The receiver copies
each small array into memory of its own, so that keeping one holds nothing else.

`spans` are flat lists of addresses and sizes in turn, as `vectored_io` takes them.
"""

import io
import pickle
import struct
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from onecopy._format.wire.ndarray import array_at, is_plain, lowest_address
from onecopy._loader.slabs.aligned_block import AlignedBlock
from onecopy._loader.slabs.pool import SlabPool
from onecopy._loader.slabs.trainer_side import lease
from onecopy._loader.slabs.worker_side import DirectSlab, claim_direct_slab
from onecopy._os import vectored_io
from onecopy._os.descriptors import Descriptor
from onecopy._os.syscall_errors import growth_error
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.memory_map import mapping_at
from onecopy._thresholds import MOST_OWN_SLABS, OWN_SLAB, TINY_ARRAY
from onecopy._transport.channel import LARGEST_DATAGRAM
from onecopy._transport.segment_handles import or_lost

# The sizes of the table and the pickle, and whether they are in the first slab.
_HEADER = struct.Struct("qq?")
_Tensor, _STRIDED, _CPU = torch.Tensor, torch.strided, torch.device("cpu")
_DTYPES = sorted(
    {
        dtype
        for dtype in vars(torch).values()
        if type(dtype) is torch.dtype and "qint" not in str(dtype) and "quint" not in str(dtype)
    },
    key=str,
)
_DTYPE_NUMBERS = {dtype: number for number, dtype in enumerate(_DTYPES)}

# An array in the table: (dtype, shape, strides, size in bytes). A tensor's dtype is its number in `_DTYPES`,
# and `strides` is None for C order. It is a plain tuple, since one is made and pickled for every array.
_Entry = tuple[Any, tuple[int, ...], tuple[int, ...] | None, int]


def _part(number: int) -> Any:
    """Stands in the pickle for the array with this number. `_Unpickler` replaces it with a look-up."""
    raise pickle.UnpicklingError("A batch can be unpickled only by its queue.")


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    return tensor.untyped_storage()


class _Pickler(ForkingPickler):
    """Pickles a batch without its arrays, and collects their entries and the spans of their bytes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.entries: list[_Entry] = []
        self.spans: list[int] = []  # of the small arrays
        self.large: dict[int, list[int]] = {}  # the span of each entry that has a slab of its own, by number
        self._copies: list[object] = []  # kept alive, because spans point into them

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        reduced = None
        if cls is _Tensor:
            reduced = self._reduce_tensor(obj)
        elif cls is np.ndarray:
            reduced = self._reduce_array(obj) if obj.size and is_plain(obj) else None
        elif cls is torch.UntypedStorage and obj.device.type == "cpu":  # of any tensor that torch takes apart
            reduced = _storage_of, (torch.empty(0, dtype=torch.uint8, device=_CPU).set_(obj),)
        if reduced is None and issubclass(cls, _Tensor) and obj.grad_fn is None and (dense := as_dense(obj)):
            rebuild, arguments = dense.reduction()
            reduced = or_lost, (rebuild, *arguments)
        return reduced or super().reducer_override(obj)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        number = _DTYPE_NUMBERS.get(tensor.dtype)
        if (
            number is None
            or tensor.layout is not _STRIDED
            or not tensor.is_cpu
            or tensor.is_nested
            or tensor.requires_grad
            or tensor.is_conj()
            or tensor.is_neg()
        ):
            return None
        size, strides = tensor.nbytes, None
        if size and not tensor.is_contiguous():
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            span = tensor.element_size() * (1 + sum((length - 1) * step for length, step in steps))
            if span > size and not self._travels_as_handle(tensor.data_ptr(), size):
                self._copies.append(tensor := tensor.clone())  # without the gaps
            size, strides = min(size, span), tensor.stride()
        return self._add(number, tuple(tensor.shape), strides, size, tensor.data_ptr())

    def _reduce_array(self, array: np.ndarray) -> Any:
        if self._travels_as_handle(lowest_address(array), array.nbytes):
            return None
        if not array.flags.forc:
            self._copies.append(array := array.copy("K"))
        strides = None if array.flags.c_contiguous else array.strides
        return self._add(array.dtype, array.shape, strides, array.nbytes, lowest_address(array))

    @staticmethod
    def _travels_as_handle(address: int, size: int) -> bool:
        """Whether these bytes are a large view of read-only shared data, which needs no copy at all."""
        return size >= OWN_SLAB and (mapping := mapping_at(address)) is not None and not mapping.shared

    def _add(
        self, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int, address: int
    ) -> Any:
        """Enter an array in the table, and return its reduction. None if it travels as a handle."""
        if size >= OWN_SLAB and self._travels_as_handle(address, size):
            return None
        if size >= OWN_SLAB and len(self.large) < MOST_OWN_SLABS:
            self.large[len(self.entries)] = [address, size]
        elif size:
            self.spans += address, size
        self.entries.append((dtype, shape, strides, size))
        return _part, (len(self.entries) - 1,)


class _Unpickler(pickle.Unpickler):
    """Puts the received arrays, `parts`, back into a batch."""

    parts: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_part" and module == __name__:
            return self.parts.__getitem__
        return super().find_class(module, name)


def pack(batch: object, slab_pool: SlabPool) -> tuple[bytes, list[Descriptor | DirectSlab]]:
    """A batch's datagram and slabs. Afterwards only each `DirectSlab` still depends on the batch's memory."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(batch)
    body, entries = file.getvalue(), pickler.entries
    table = pickle.dumps((entries, list(pickler.large))) if entries else b""
    spans = [
        vectored_io.address_of(table),
        len(table),
        vectored_io.address_of(body),
        len(body),
        *pickler.spans,
    ]
    size = sum(spans[1::2])
    in_slab = _HEADER.size + size > LARGEST_DATAGRAM
    datagram = _HEADER.pack(len(table), len(body), in_slab)
    files: list[Descriptor | DirectSlab] = []
    if in_slab:
        files.append(filled_slab(slab_pool, spans))
    else:
        datagram += vectored_io.gather(spans)
    for span in pickler.large.values():
        files.append(claim_direct_slab(*span) or filled_slab(slab_pool, span))
    return datagram, files


def filled_slab(slab_pool: SlabPool, spans: list[int]) -> Descriptor:
    """A slab from the pool, with these spans copied into it."""
    size = sum(spans[1::2])
    slab = slab_pool.take(size)
    try:
        vectored_io.write(slab.fd, 0, spans)
    except OSError as error:
        raise growth_error("a batch", size, error.errno, slab.fd) from None
    return slab


def unpack(datagram: bytes, files: list[Descriptor], slab_pool: SlabPool) -> Any:
    table_size, body_size, in_slab = _HEADER.unpack_from(datagram)
    head_size = table_size + body_size
    if in_slab:
        packed = files.pop(0)
        head = bytes(head_size)
        vectored_io.read(packed.fd, 0, [vectored_io.address_of(head), head_size])
    else:
        head = datagram[_HEADER.size : _HEADER.size + head_size]
    # `head` starts with the table's pickle, or without a table is the batch's. `loads` reads only the first.
    parts, spans = _allocate(pickle.loads(head), files, slab_pool) if table_size else ([], [])
    if in_slab:
        vectored_io.read(packed.fd, head_size, spans)
        slab_pool.give_back(packed)
    elif spans:
        vectored_io.scatter(datagram, _HEADER.size + head_size, spans)
    if not parts:
        return pickle.loads(head)
    unpickler = _Unpickler(io.BytesIO(head[table_size:]))
    unpickler.parts = parts
    return unpickler.load()


def _allocate(
    table: tuple[list[_Entry], list[int]], files: list[Descriptor], slab_pool: SlabPool
) -> tuple[list[Any], list[int]]:
    """The table's arrays, and the spans of those whose bytes are still to be copied in."""
    entries, large = table
    own_slabs = dict(zip(large, files, strict=True))
    parts: list[Any] = []
    spans: list[int] = []
    for dtype, shape, strides, size in entries:
        slab = own_slabs.get(len(parts)) if size >= OWN_SLAB else None
        if slab is not None and (view := lease(slab, size, slab_pool)) is not None:
            parts.append(_array_over(view, dtype, shape, strides))
            continue
        part: Any
        is_tensor = type(dtype) is int
        if size and (size > TINY_ARRAY or strides is not None or is_tensor):
            block = AlignedBlock(size)
            part, address = _array_over(block, dtype, shape, strides), block.address
        elif is_tensor:
            part = torch.empty(shape, dtype=_DTYPES[dtype], device=_CPU)
            address = part.data_ptr()
        else:
            part = np.empty(shape, dtype)
            address = lowest_address(part)
        parts.append(part)
        if slab is not None:
            vectored_io.read(slab.fd, 0, [address, size])
            slab_pool.give_back(slab)
        elif size:
            spans += address, size
    return parts, spans


def _array_over(memory: Any, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Any:
    """An array or a tensor whose data is the buffer `memory`."""
    if type(dtype) is not int:
        flat = np.frombuffer(memory, dtype)
        return (
            flat.reshape(shape)
            if strides is None
            else array_at(lowest_address(flat), shape, strides, dtype, flat)
        )
    flat_tensor = torch.frombuffer(memory, dtype=_DTYPES[dtype])
    # Sending the tensor on makes torch move its storage. NumPy views of it must still find their memory.
    flat_tensor.untyped_storage().onecopy_memory = memory  # type: ignore[attr-defined]
    # Neither is a view, so autograd treats it as any other batch.
    if strides is None:
        return flat_tensor.resize_(shape)
    return flat_tensor.as_strided_(shape, strides)
