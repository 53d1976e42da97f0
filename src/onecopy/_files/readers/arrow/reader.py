"""Parquet and Arrow's IPC files, as a list of dicts."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from onecopy._files.input_file import InputFile
from onecopy._files.readers.arrow import types
from onecopy._files.readers.arrow.batches import batches_of, schema_of
from onecopy._files.readers.arrow.values import Encoding, Kind
from onecopy._files.readers.records import record_parts
from onecopy._files.threads import Threads
from onecopy._format.encode.block import Block, NotUtf8
from onecopy._format.encode.output import Output
from onecopy.errors import NoRoomError, OneCopyError

_JOB_BYTES = 1 << 20
_MOST_RARE_ROWS = 1024  # whose objects exist at once
_FAMILIES = {"is_integer": "int", "is_floating": "float", "is_boolean": "bool", "is_temporal": "time"}


def write_rows(files: list[InputFile], output: Output, threads: Threads) -> None:
    schemas, first = [], dict[str, Any]()
    for file in files:
        with _blaming(file):
            schemas.append(schema := schema_of(file))
            columns = dict(zip(types.distinct(schema.names), schema.types, strict=True))
        first = first or columns
        file.check_columns(columns, files[0], first)
        _warn_of_other_types(file, columns, files[0], first)
    fine = _columns_with_nanoseconds(files, schemas)
    for file, schema in zip(files, schemas, strict=True):
        with _blaming(file):
            _write(file, schema, fine, output, threads)
    pa.default_memory_pool().release_unused()


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except NoRoomError as error:
        raise NoRoomError(f"{file.name}: {error}") from None
    except (MemoryError, OneCopyError, PermissionError):
        raise
    except types.RepeatedName as error:
        raise file.error(
            f"two columns are named {error.args[0]!r}, and a dict holds one. Rename one."
        ) from None
    except (pa.ArrowException, OSError, ValueError, OverflowError, NotUtf8, RecursionError) as error:
        cause = str(error)[:200] or "a text is not UTF-8"
        raise file.error(
            f"pyarrow cannot read it ({cause}). Copy it again, or save it again from its source."
        ) from None


def _families(type: Any) -> list[str]:
    """The kinds of Python value in a column, whatever their widths."""
    return [
        next((name for test, name in _FAMILIES.items() if getattr(pa.types, test)(leaf)), "other")
        for leaf in types.leaf_types(type)
        if not pa.types.is_null(leaf)
    ]


def _warn_of_other_types(
    file: InputFile, own: dict[str, Any], first_file: InputFile, first: dict[str, Any]
) -> None:
    for name in (name for name in own if name in first and own[name] != first[name]):
        kinds, first_kinds = _families(own[name]), _families(first[name])
        if kinds and first_kinds and kinds != first_kinds:
            return file.warn(
                f"its column {name!r} is {own[name]}, and in {first_file.name} it is {first[name]}, so "
                "the rows have values of both. Save the files with one schema, or load them one by one."
            )


def _columns_with_nanoseconds(files: list[InputFile], schemas: list[Any]) -> set[str]:
    """Those that Python's own classes would round. All of such a column becomes NumPy's."""
    found = set()
    for file, schema in zip(files, schemas, strict=True):
        names = [
            field.name for field in schema if any(map(types.lacks_a_class, types.leaf_types(field.type)))
        ]
        with _blaming(file), closing(batches_of(file, names)) as batches:
            for batch in batches if names else ():
                found |= {name for name in names if types.has_nanoseconds(batch.column(name))}
    return found


def _write(file: InputFile, schema: Any, fine: set[str], output: Output, threads: Threads) -> None:
    columns, rare = [], []
    for number, field in enumerate(schema):
        try:
            columns.append(types.encoding_of(field.type, output, field.name in fine))
        except types.RareType:
            columns.append(types.ENCODED)
            rare.append(number)
    prefix, suffix = record_parts(schema.names, file.partitions, output)
    row = Encoding(Kind.STRUCT, children=columns, prefix=prefix, suffix=suffix)

    def prepared(batch: Any) -> Iterator[Any]:
        if batch.schema != schema:  # the encoder trusts the types
            raise ValueError("its batches do not have its schema")
        if not rare:
            yield batch
        for start in range(0, len(batch) if rare else 0, _MOST_RARE_ROWS):
            arrays = batch.slice(start, _MOST_RARE_ROWS).columns
            for number in rare:
                arrays[number] = types.encoded_by_pyarrow(arrays[number], output)
            yield pa.RecordBatch.from_arrays(arrays, schema.names)

    def jobs(batches: Iterator[Any]) -> Iterator[tuple[list[Any], int]]:
        group, size = [], 0
        for batch in chain.from_iterable(map(prepared, batches)):
            group.append(batch)
            size += max(batch.nbytes, len(batch))
            if size >= _JOB_BYTES // 2:
                yield group, size
                group, size = [], 0
        yield group, size

    def encode(job: tuple[list[Any], int], first: int = 0, start: int = 0) -> tuple[Block, int, int]:
        """Returns a block, and the batch and the row at which it was full."""
        block = output.block()
        for number, batch in enumerate(job[0][first:], first):
            if (start := row.put_items(batch, start, block)) < len(batch):
                return block, number, start
            start = 0
        return block, len(job[0]), 0

    with (
        closing(batches_of(file)) as batches,
        closing(threads.map(encode, jobs(batches), _size_of)) as results,
    ):
        for job, (block, number, start) in results:
            output.put_items(block)
            while number < len(job[0]):
                block, number, start = encode(job, number, start)
                output.put_items(block)


def _size_of(job: tuple[list[Any], int]) -> int:
    return job[1]
