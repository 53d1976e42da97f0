"""Arrow tables and arrays: the same types, over shared buffers."""

import pyarrow as pa

from onecopy._sharing import heap
from onecopy._sharing.adapters import Adapter, by_pickle

heap.other_heaps.append(pa.default_memory_pool().release_unused)  # no bytecode, which Ctrl-C could land in


def adapter_for(cls: type) -> Adapter | None:
    holds_buffers = issubclass(cls, (pa.Table, pa.RecordBatch, pa.ChunkedArray, pa.Array, pa.Buffer))
    return Adapter(by_pickle.take_apart) if holds_buffers else None
