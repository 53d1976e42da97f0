"""Encodes a table's batches to blocks, on several threads."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa

from onecopy._files.readers.arrow import types
from onecopy._files.readers.arrow.values import Encoding
from onecopy._files.threads import Threads
from onecopy._format.encode.block import Block
from onecopy._format.encode.output import Output

_JOB_BYTES = 1 << 19
_MOST_RARE_ROWS = 1024  # whose objects exist at once

_Job = tuple[list[Any], int]  # batches, and their size


class TableEncoder:
    """The columns that are named in `fine` have nanoseconds."""

    def __init__(self, schema: Any, fine: set[str], output: Output, threads: Threads) -> None:
        self.output, self._threads, self._fields = output, threads, list(schema)
        self.columns: list[Encoding] = []
        for field in self._fields:
            try:
                self.columns.append(types.encoding_of(field.type, output, field.name in fine))
            except types.RareType:
                self.columns.append(types.ENCODED)

    def prepared(self, batches: Iterable[Any], numbers: list[int]) -> Iterator[Any]:
        """Batches of these columns, checked, and with those of rare types encoded already."""
        schema = pa.schema([self._fields[number] for number in numbers])
        rare = [i for i, number in enumerate(numbers) if self.columns[number] is types.ENCODED]
        for batch in batches:
            if batch.schema != schema:  # the encoder trusts the types
                raise ValueError("its batches do not have its schema")
            if not rare:
                yield batch
            for start in range(0, len(batch) if rare else 0, _MOST_RARE_ROWS):
                arrays = batch.slice(start, _MOST_RARE_ROWS).columns
                for i in rare:
                    arrays[i] = types.encoded_by_pyarrow(arrays[i], self.output)
                yield pa.RecordBatch.from_arrays(arrays, schema.names)

    def blocks(
        self, batches: Iterable[Any], row: Encoding, is_flat: bool = False
    ) -> Generator[Block, None, None]:
        def encode(job: _Job, first: int = 0, start: int = 0) -> tuple[Block, int, int]:
            """Returns a block, and the batch and the row at which it was full."""
            block = self.output.block(is_flat)
            for number, batch in enumerate(job[0][first:], first):
                if (start := row.put_items(batch, start, block)) < len(batch):
                    return block, number, start
                start = 0
            return block, len(job[0]), 0

        with closing(self._threads.map(encode, _jobs(batches), lambda job: job[1])) as results:
            for job, (block, number, start) in results:
                yield block
                while number < len(job[0]):
                    block, number, start = encode(job, number, start)
                    yield block


def _jobs(batches: Iterable[Any]) -> Iterator[_Job]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        try:
            size += max(batch.nbytes, len(batch))
        except pa.ArrowTypeError:  # older releases cannot measure views
            size += _JOB_BYTES
        if size >= _JOB_BYTES:
            yield group, size
            group, size = [], 0
    yield group, size
