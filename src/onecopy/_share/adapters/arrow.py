"""The adapter for Arrow. Tables and arrays keep their types, and their buffers become shared."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from onecopy._format.pytypes.mutability import Voucher
from onecopy._os import malloc_trim
from onecopy._share.adapters import by_pickle
from onecopy._share.adapters.base import Adapter

# Trim Arrow's heap too. The method is given unwrapped, so that there is no bytecode for Ctrl-C to land in.
malloc_trim.other_heaps.append(pa.default_memory_pool().release_unused)


def addresses_of(obj: Any) -> Iterator[int]:
    if isinstance(obj, pa.Buffer):
        yield obj.address
        return
    if isinstance(obj, pa.Array):
        parts = [buffer for buffer in obj.buffers() if buffer is not None]
        if isinstance(obj, pa.DictionaryArray):
            parts.append(obj.dictionary)
    else:
        parts = obj.chunks if isinstance(obj, pa.ChunkedArray) else obj.columns
    for part in parts:
        yield from addresses_of(part)


def adapter_for(cls: type) -> Adapter | None:
    holds_buffers = issubclass(cls, (pa.Table, pa.RecordBatch, pa.ChunkedArray, pa.Array, pa.Buffer))
    if not holds_buffers:
        return None
    voucher = None if issubclass(cls, pa.Buffer) else Voucher(is_immutable=True)
    return Adapter(
        by_pickle.take_apart, may_be_shared=by_pickle.may_be_shared, addresses=addresses_of, voucher=voucher
    )
