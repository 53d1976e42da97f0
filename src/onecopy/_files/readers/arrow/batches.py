"""Reads a Parquet or IPC file in batches of a bounded size."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

import pyarrow as pa

from onecopy._files.input_file import InputFile

_BATCH_BYTES = 1 << 20
# A Parquet file does not say how long its values are, so this bounds a batch in which they jump in size.
_MOST_PARQUET_ROWS = 2048
_FIRST_PARQUET_ROWS = 16
_BYTES_PER_COLUMN, _LARGEST_BATCH = 512, 8 << 20  # Arrow has a cost for each column of each batch
# For each column, its reader holds a dictionary, and a page both as it is stored and decompressed.
_READER_BYTES, _PAGES_HELD, _USUAL_PAGE = 12 << 10, 3, 1 << 20
_MOST_HELD = 32 << 20


def _batch_bytes(columns: int) -> int:
    return min(max(_BATCH_BYTES, _BYTES_PER_COLUMN * columns), _LARGEST_BATCH)


class _Parquet:
    """Its `parts` are its row groups."""

    def __init__(self, file: InputFile, source: Any) -> None:
        self._file, self._reader, self._metadata = file, source.reader, source.metadata
        self.schema, self.parts = source.schema_arrow, range(source.metadata.num_row_groups)
        paths = source.reader.column_paths
        # A nested column is stored as several.
        self._leaves = [list(leaves) for _, leaves in groupby(range(len(paths)), lambda leaf: paths[leaf][0])]

    def column_groups(self) -> list[list[int]]:
        """The columns to read together. The first group has the texts, as only it can link to repeated ones.

        Each later group is a run of neighbours.
        """
        numbers = range(len(self.schema))
        if len(self._leaves) != len(numbers) or not self.parts:
            return [list(numbers)]
        largest = max(map(self._metadata.row_group, self.parts), key=lambda group: group.total_byte_size)
        costs = [sum(_held_for(largest.column(leaf)) for leaf in leaves) for leaves in self._leaves]
        are_text = [largest.column(leaves[0]).physical_type == "BYTE_ARRAY" for leaves in self._leaves]
        first, held = list[int](), 0
        for number in sorted(numbers, key=lambda number: not are_text[number]):
            if (held := held + costs[number]) > _MOST_HELD and first:
                break
            first.append(number)
        runs: list[list[int]] = []
        for number in sorted({*numbers} - {*first}):
            if not runs or runs[-1][-1] != number - 1 or (held := held + costs[number]) > _MOST_HELD:
                runs.append([])
                held = costs[number]
            runs[-1].append(number)
        return [sorted(first), *runs]

    def batches(self, part: int, numbers: list[int]) -> Iterator[Any]:
        """Valid batches of these columns."""
        is_whole = len(numbers) == len(self.schema)
        leaves = None if is_whole else [leaf for number in numbers for leaf in self._leaves[number]]
        group, wanted = self._metadata.row_group(part), _batch_bytes(len(numbers))
        size = (
            sum(group.column(leaf).total_uncompressed_size for leaf in leaves or ()) or group.total_byte_size
        )
        most = min(max(wanted * group.num_rows // max(size, 1), 1), _MOST_PARQUET_ROWS)
        rows, cells = min(_FIRST_PARQUET_ROWS, most), max(self._metadata.num_rows * len(self.schema), 1)
        for batch in self._reader.iter_batches(rows, [part], leaves, use_threads=False):
            # A value that a dictionary has once is in the batch each time, so only batches show its size.
            rows = min(max(wanted * len(batch) // max(batch.get_total_buffer_size(), 1), 1), 8 * rows, most)
            self._reader.set_batch_size(rows)
            batch.validate(full=True)
            self._file.progress.advance(self._file.stamp.size * len(batch) * len(numbers) // cells)
            yield batch


def _held_for(chunk: Any) -> int:
    return int(_READER_BYTES + _PAGES_HELD * min(chunk.total_uncompressed_size, _USUAL_PAGE))


class _Ipc:
    """It is mapped, since one batch may be the whole file."""

    parts = range(1)

    def __init__(self, file: InputFile, mapping: mmap.mmap) -> None:
        if mapping[:4] == b"FEA1":
            raise file.error("it is in Feather's first version. Save it again with pyarrow.feather.")
        self._file, self._mapping, self._stream = file, mapping, pa.BufferReader(pa.py_buffer(mapping))
        self._is_file = mapping[:6] == b"ARROW1"
        open_reader = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
        self._reader = open_reader(self._stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._reader.schema

    def column_groups(self) -> list[list[int]]:
        return [list(range(len(self.schema)))]

    def batches(self, part: int, numbers: list[int]) -> Iterator[Any]:
        reader = self._reader
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if self._is_file else reader:
            batch = batch if len(numbers) == len(self.schema) else batch.select(numbers)
            batch.validate(full=True)
            size = batch.get_total_buffer_size()
            rows = max(_batch_bytes(batch.num_columns) * len(batch) // max(size, len(batch), 1), 1)
            for start in range(0, len(batch), rows):
                with suppress(OSError):  # the pages that were read would count as a second copy
                    self._mapping.madvise(mmap.MADV_DONTNEED)
                self._file.progress.advance(size * min(rows, len(batch) - start) // len(batch))
                yield batch.slice(start, rows)
        if not self._is_file and self._stream.tell() < len(self._mapping):
            raise self._file.error("more follows its first stream. If files were joined, load their list.")


Source = _Parquet | _Ipc


@contextmanager
def opened(file: InputFile) -> Iterator[Source]:
    with open(file.path, "rb") as stream:  # Arrow's own error would not be a PermissionError with the path
        if file.format != "parquet":
            yield _Ipc(file, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ))
            return
    from pyarrow import parquet

    with parquet.ParquetFile(pa.OSFile(file.path), buffer_size=1 << 16, pre_buffer=False) as source:
        yield _Parquet(file, source)


def schema_of(file: InputFile) -> Any:
    with opened(file) as source:
        return source.schema
