"""Pickles a batch into one datagram and a few slabs, and unpickles it.

The batch is pickled with its arrays taken out, and a table describes their blocks. The bytes of those follow
the pickle, in the datagram if all is small and else in one slab. A large block has a slab of its own.
`plain_batch` makes the table and the body of the commonest messages, without pickle.

The rule is that a batch arrives as it would through the stock loader if no data were shared. So whatever is
unusual is left to torch's or NumPy's own reduction, and only the storages in that are taken out.
"""

import io
import pickle
import struct
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from onecopy._format.wire.ndarray import is_plain, lowest_address
from onecopy._loader.arrival import allocate
from onecopy._loader.blocks import DTYPE_NUMBERS, Table
from onecopy._loader.plain_batch import put_together, take_apart
from onecopy._loader.slabs.pool import SlabPool
from onecopy._loader.slabs.worker_side import DirectSlab, claim_direct_slab
from onecopy._loader.storage_views import add_tensors
from onecopy._os import vectored_io
from onecopy._os.descriptors import Descriptor
from onecopy._os.syscall_errors import growth_error
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.memory_map import mapping_at
from onecopy._transport.channel import LARGEST_DATAGRAM
from onecopy._transport.segment_handles import or_lost

# The sizes of the table and the body, whether they are in the first slab, and whether the message is plain.
_HEADER = struct.Struct("qq??")
_Tensor, _Parameter, _STRIDED, _CPU = torch.Tensor, torch.nn.Parameter, torch.strided, torch.device("cpu")


def keep_shared_memory_live() -> None:
    """From now on, send what the user shared for writing as the stock loader does, and not as a copy."""
    _Pickler.keeps_live = True


def _part(number: int) -> Any:
    """Stands in the pickle for the array with this number. `_Unpickler` replaces it with a look-up."""
    raise pickle.UnpicklingError("A batch can be unpickled only by its queue.")


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    return tensor.untyped_storage()


def _as_class(tensor: torch.Tensor, cls: Any, requires_grad: bool, state: dict[str, Any] | None) -> Any:
    if cls is _Parameter:
        return _Parameter(tensor, requires_grad)
    tensor.requires_grad = requires_grad
    if cls is not _Tensor:
        tensor = tensor.as_subclass(cls)
    for name, value in (state or {}).items():
        setattr(tensor, name, value)
    return tensor


def _is_on_writable_segment(address: int) -> bool:
    return (mapping := mapping_at(address)) is not None and mapping.shared


class _Pickler(ForkingPickler):
    """Pickles a batch without its arrays, and collects those."""

    keeps_live = False

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.table = Table()
        self.tensors: dict[torch.UntypedStorage, list[tuple[int, torch.Tensor]]] = {}  # each with its number
        self._count = 0

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if issubclass(cls, _Tensor):
            return self._reduce_tensor(obj)
        if issubclass(cls, np.ndarray):
            return self._reduce_array(obj)
        if cls is torch.UntypedStorage and obj.device.type == "cpu" and not obj.is_shared():
            return or_lost, (_storage_of, torch.empty(0, dtype=torch.uint8, device=_CPU).set_(obj))
        return super().reducer_override(obj)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        cls = type(tensor)
        if cls is not _Tensor or tensor.requires_grad:
            return self._reduce_as_plain_tensor(tensor)
        if (
            tensor.dtype not in DTYPE_NUMBERS
            or tensor.layout is not _STRIDED
            or not tensor.is_cpu
            or tensor.is_nested
            or tensor.is_conj()
            or tensor.is_neg()
        ):
            return NotImplemented
        storage = tensor.untyped_storage()
        if self.keeps_live and (storage.is_shared() or _is_on_writable_segment(tensor.data_ptr())):
            return super().reducer_override(tensor)  # the user made it for writes that others see
        self._count += 1
        self.tensors.setdefault(storage, []).append((self._count, tensor))
        return _part, (self._count,)

    @staticmethod
    def _reduce_as_plain_tensor(tensor: torch.Tensor) -> Any:
        """A reduction by way of a plain tensor. torch's own would name the whole storage."""
        cls = type(tensor)
        if (dense := as_dense(tensor)) is None or not tensor.is_leaf or tensor.is_conj() or tensor.is_neg():
            return NotImplemented
        plain = _Tensor.as_subclass(tensor, _Tensor).detach()
        state = None if cls in (_Tensor, _Parameter) else dense.state  # torch drops the attributes of those
        return or_lost, (_as_class, plain, cls, tensor.requires_grad, state)

    def _reduce_array(self, array: np.ndarray) -> Any:
        if not is_plain(array) or not array.size:
            return NotImplemented
        if self.keeps_live and _is_on_writable_segment(lowest_address(array)):
            return super().reducer_override(array)
        if type(array) is not np.ndarray or not array.dtype.isnative:
            return NotImplemented
        if not array.flags.forc:
            self.table.copies.append(array := array.copy())
        self._count += 1
        view = self._count, array.dtype, array.shape, "C" if array.flags.c_contiguous else "F", 0
        self.table.add(lowest_address(array), array.nbytes, [view])
        return _part, (self._count,)


class _Unpickler(pickle.Unpickler):
    """Puts the received arrays, `parts`, back into a batch."""

    parts: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_part" and module == __name__:
            return self.parts.__getitem__
        return super().find_class(module, name)


def _pickled(batch: object) -> tuple[bytes, _Pickler]:
    """The body, and the pickler. That has the table, and keeps alive the arrays that reductions have made."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(batch)
    for tensors in pickler.tensors.values():
        add_tensors(pickler.table, tensors)
    return file.getvalue(), pickler


def pack(batch: object, slab_pool: SlabPool) -> tuple[bytes, list[Descriptor | DirectSlab]]:
    """A batch's datagram and slabs. Afterwards only each `DirectSlab` still depends on the batch's memory."""
    large: list[list[int]] = []
    if plain := take_apart(batch, _Pickler.keeps_live):
        head, body, spans, _ = plain
    else:
        body, pickler = _pickled(batch)
        table = pickler.table
        head, spans, large = pickle.dumps(table.entries) if table.entries else b"", table.spans, table.large
    spans = [vectored_io.address_of(head), len(head), vectored_io.address_of(body), len(body), *spans]
    size = sum(spans[1::2])
    in_slab = _HEADER.size + size > LARGEST_DATAGRAM
    datagram = _HEADER.pack(len(head), len(body), in_slab, plain is not None)
    files: list[Descriptor | DirectSlab] = []
    if in_slab:
        files.append(filled_slab(slab_pool, spans))
    else:
        datagram += vectored_io.gather(spans)
    for span in large:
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
    table_size, body_size, in_slab, is_plain_batch = _HEADER.unpack_from(datagram)
    head_size = table_size + body_size
    if in_slab:
        packed = files.pop(0)
        head = bytes(head_size)
        vectored_io.read(packed.fd, 0, [vectored_io.address_of(head), head_size])
    else:
        head = datagram[_HEADER.size : _HEADER.size + head_size]
    if is_plain_batch:
        batch, spans = put_together(head, table_size)
    else:  # `head` starts with the table's pickle, if there is one, and `loads` reads only the first
        parts, spans = allocate(pickle.loads(head), files, slab_pool) if table_size else ({}, [])
    if in_slab:
        vectored_io.read(packed.fd, head_size, spans)
        slab_pool.give_back(packed)
    elif spans:
        vectored_io.scatter(datagram, _HEADER.size + head_size, spans)
    if is_plain_batch:
        return batch
    if not parts:
        return pickle.loads(head)
    unpickler = _Unpickler(io.BytesIO(head[table_size:]))
    unpickler.parts = parts
    return unpickler.load()
