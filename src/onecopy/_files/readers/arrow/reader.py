"""Parquet and Arrow's IPC files, as a list of dicts."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from onecopy._files.input_file import COPY_AGAIN, InputFile
from onecopy._files.readers.arrow import types
from onecopy._files.readers.arrow.batches import opened, schema_of
from onecopy._files.readers.arrow.encoder import TableEncoder
from onecopy._files.readers.arrow.staging import whole_rows
from onecopy._files.readers.arrow.values import Encoding, Kind
from onecopy._files.readers.records import record_parts
from onecopy._files.threads import Threads
from onecopy._format.encode.block import NotUtf8
from onecopy._format.encode.output import Output
from onecopy.errors import NoRoomError, OneCopyError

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
        raise file.error(f"pyarrow cannot read it ({cause}). {COPY_AGAIN}") from None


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
        numbers = [
            number
            for number, field in enumerate(schema)
            if any(map(types.lacks_a_class, types.leaf_types(field.type)))
        ]
        if numbers:
            with _blaming(file), opened(file) as source:
                for batch in chain.from_iterable(source.batches(part, numbers) for part in source.parts):
                    found |= {
                        name for name in batch.schema.names if types.has_nanoseconds(batch.column(name))
                    }
    return found


def _write(file: InputFile, schema: Any, fine: set[str], output: Output, threads: Threads) -> None:
    encoder = TableEncoder(schema, fine, output, threads)
    prefix, suffix = record_parts(schema.names, file.partitions, output)
    with opened(file) as source:
        streamed, *runs = source.column_groups()
        children = {number: encoder.columns[number] for number in streamed}
        children |= {run[0]: types.ENCODED for run in runs}
        row = Encoding(
            Kind.STRUCT, 0, 0, 0, [children[number] for number in sorted(children)], prefix, suffix
        )
        batches = whole_rows(source, streamed, runs, encoder)
        with closing(batches), closing(encoder.blocks(batches, row)) as blocks:
            for block in blocks:
                output.put_items(block)
