"""Parquet, as a list of dicts."""

from collections.abc import Iterator
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._format.write.stream_values import Rows
from onecopy._util.optional import require

_BATCH_BYTES = 2 << 20
_MOST_ROWS = 8192


def read(file: InputFile) -> Rows:
    return Rows(_rows(file))


def _rows(file: InputFile) -> Iterator[dict[str, Any]]:
    arrow, parquet = require("pyarrow", file.name), require("pyarrow.parquet", file.name)
    try:
        with parquet.ParquetFile(file.path, buffer_size=_BATCH_BYTES, pre_buffer=False) as table:
            names, metadata = table.schema_arrow.names, table.metadata
            if repeated := [name for name in names if names.count(name) > 1]:
                raise file.error(f"two columns are named {repeated[0]!r}, and a dict holds one. Rename one.")
            size = sum(
                metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups)
            )
            batch_rows = min(max(_BATCH_BYTES * metadata.num_rows // max(size, 1), 1), _MOST_ROWS)
            for batch in table.iter_batches(batch_rows, use_threads=False):
                yield from batch.to_pylist()
                file.progress.advance(file.stamp.size * len(batch) // max(metadata.num_rows, 1))
    except MemoryError:
        raise
    except (arrow.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise file.error(
            f"pyarrow cannot read it ({str(error)[:200]}). Copy it again, or save it again from its source."
        ) from None
    arrow.default_memory_pool().release_unused()
