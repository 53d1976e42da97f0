"""Reads a wide Parquet file a few columns at a time, since Arrow holds pages for each that it reads.

A run of neighbouring columns is encoded ahead, for a whole row group. Those bytes are freed as they move into
the store, so they add nothing to the peak.
"""

import mmap
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from onecopy._files.readers.arrow.batches import Source
from onecopy._files.readers.arrow.encoder import TableEncoder
from onecopy._files.readers.arrow.values import Encoding, Kind
from onecopy._os.memory_limits import check_room

_FIRST_SIZE, _MOST_GROWTH, _BATCH_BYTES = 1 << 20, 16 << 20, 2 << 20


class _Staged:
    """The encoded cells of some columns, row after row."""

    def __init__(self, batches: Iterable[Any], numbers: list[int], encoder: TableEncoder) -> None:
        self._memory, self.size = mmap.mmap(-1, _FIRST_SIZE, mmap.MAP_PRIVATE), 0
        self._taken_bytes = self._taken_rows = 0
        cells, lengths = Encoding(Kind.STRUCT, children=[encoder.columns[number] for number in numbers]), []
        with closing(encoder.blocks(encoder.prepared(batches, numbers), cells, is_flat=True)) as blocks:
            for data, starts in map(encoder.output.take_items, blocks):
                self._append(data)
                sizes = np.diff(np.frombuffer(starts, np.int64), append=len(data))
                lengths.append(sizes.astype(np.min_scalar_type(sizes.max(initial=0))))
        self._lengths = np.concatenate(lengths)

    def _append(self, data: bytes) -> None:
        if (missing := self.size + len(data) - len(self._memory)) > 0:
            growth = max(missing, min(self.size, _MOST_GROWTH))
            check_room(growth, "Its rows")
            self._memory.resize(len(self._memory) + growth)
        self.size += self._memory.write(data)

    def take(self, rows: int) -> Any:
        """The next rows, as a column that `ENCODED` writes."""
        offsets = np.zeros(rows + 1, np.int64)
        np.cumsum(self._lengths[self._taken_rows : self._taken_rows + rows], out=offsets[1:], dtype=np.int64)
        start, stop = self._taken_bytes, self._taken_bytes + int(offsets[-1])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._memory[start:stop])]
        first, last = (at - at % mmap.PAGESIZE for at in (start, stop))
        with suppress(OSError):  # locked pages stay
            self._memory.madvise(mmap.MADV_DONTNEED, first, last - first)
        self._taken_bytes, self._taken_rows = stop, self._taken_rows + rows
        return pa.Array.from_buffers(pa.large_binary(), rows, buffers)

    def row_size(self) -> float:
        return self.size / max(len(self._lengths), 1)


def whole_rows(
    source: Source, streamed: list[int], runs: list[list[int]], encoder: TableEncoder
) -> Generator[Any, None, None]:
    """Batches of the `streamed` columns and of one encoded column for each run, in the file's order."""
    for part in source.parts:
        staged = {run[0]: _Staged(source.batches(part, run), run, encoder) for run in runs}
        batches = encoder.prepared(source.batches(part, streamed), streamed)
        if not staged:
            yield from batches
            continue
        step = max(int(_BATCH_BYTES / (1 + sum(run.row_size() for run in staged.values()))), 1)
        for batch in batches:
            for start in range(0, len(batch), step):
                rows = batch.slice(start, step)
                columns = dict(zip(streamed, rows.columns, strict=True))
                columns |= {number: run.take(len(rows)) for number, run in staged.items()}
                yield pa.RecordBatch.from_arrays([columns[n] for n in sorted(columns)], [""] * len(columns))
        del staged
