"""Reads a Parquet or IPC file in batches of a bounded size."""

import mmap
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from onecopy._files.input_file import InputFile

_BATCH_BYTES = 1 << 20
# A Parquet file does not say how long its values are, so this bounds a batch in which they jump in size.
_MOST_PARQUET_ROWS = 2048
_FIRST_PARQUET_ROWS = 16
_BYTES_PER_COLUMN, _LARGEST_BATCH = 512, 8 << 20  # Arrow has a cost for each column of each batch
_IPC_FILE = b"ARROW1"


def schema_of(file: InputFile) -> Any:
    if file.format == "parquet":
        with _parquet(file) as source:
            return source.schema_arrow
    return _ipc(_mapped(file)).schema


def batches_of(file: InputFile, names: list[str] | None = None) -> Generator[Any, None, None]:
    """Valid batches, with at least these columns."""
    yield from _parquet_batches(file, names) if file.format == "parquet" else _ipc_batches(file)


def _batch_bytes(columns: int) -> int:
    return min(max(_BATCH_BYTES, _BYTES_PER_COLUMN * columns), _LARGEST_BATCH)


def _parquet(file: InputFile) -> Any:
    from pyarrow import parquet

    with open(file.path, "rb"):  # Arrow's own error would not be a PermissionError with the path
        return parquet.ParquetFile(pa.OSFile(file.path), buffer_size=1 << 16, pre_buffer=False)


def _parquet_batches(file: InputFile, names: list[str] | None) -> Iterator[Any]:
    with _parquet(file) as source:
        metadata, rows = source.metadata, _FIRST_PARQUET_ROWS
        wanted = _batch_bytes(metadata.num_columns)
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            most = min(max(wanted * group.num_rows // max(group.total_byte_size, 1), 1), _MOST_PARQUET_ROWS)
            for batch in source.iter_batches(min(rows, most), [number], names, use_threads=False):
                # A value that a dictionary has once is in the batch each time, so only batches show its size.
                rows = min(
                    max(wanted * len(batch) // max(batch.get_total_buffer_size(), 1), 1), 8 * rows, most
                )
                source.reader.set_batch_size(rows)
                batch.validate(full=True)
                file.progress.advance(file.stamp.size * len(batch) // max(metadata.num_rows, 1))
                yield batch


def _mapped(file: InputFile) -> mmap.mmap:
    """A mapping, since one batch may be the whole file."""
    with open(file.path, "rb") as stream:
        return mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ)


def _ipc(mapping: mmap.mmap) -> Any:
    open_reader = pa.ipc.open_file if mapping[: len(_IPC_FILE)] == _IPC_FILE else pa.ipc.open_stream
    return open_reader(pa.py_buffer(mapping), options=pa.ipc.IpcReadOptions(use_threads=False))


def _ipc_batches(file: InputFile) -> Iterator[Any]:
    mapping = _mapped(file)
    reader = _ipc(mapping)
    is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.validate(full=True)
        size = batch.get_total_buffer_size()
        rows = max(_batch_bytes(batch.num_columns) * len(batch) // max(size, len(batch), 1), 1)
        for start in range(0, len(batch), rows):
            with suppress(OSError):  # the pages that were read would count as a second copy
                mapping.madvise(mmap.MADV_DONTNEED)
            file.progress.advance(size * min(rows, len(batch) - start) // len(batch))
            yield batch.slice(start, rows)
