"""CSV and TSV, as a list of dicts. A first pass finds each column's type, and a second converts."""

import csv
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._files.readers.csv import column_types
from onecopy._files.readers.csv.column_types import ColumnProfile
from onecopy._files.readers.csv.dialect import Dialect, find_dialect, is_blank, read_rows
from onecopy._files.readers.txt import warn_of_blank_line
from onecopy._format.write.stream_values import Rows
from onecopy.errors import ArgumentError, BadFileError

_BATCH_CELLS = 1 << 14


def read(file: InputFile) -> Rows:
    return read_all([file])


def read_all(files: list[InputFile]) -> Rows:
    return Rows(chain.from_iterable(_converted(files)))


def _converted(files: list[InputFile]) -> Iterator[list[dict[str, Any]]]:
    """The records of all the files, in batches."""
    files[0].progress.total += sum(file.stamp.size for file in files)  # each is read twice
    limit = csv.field_size_limit(1 << 30)  # Patch.CSV_FIELD_LIMIT
    try:
        tables = [table for file in files if (table := _profiled_table(file)) is not None]
        types = _types(tables)
        for table in tables:
            yield from table.rows(types)
    finally:
        csv.field_size_limit(limit)


class _Table:
    """One file's table. Making it is the first pass, which profiles the columns, and `rows` is the second."""

    def __init__(self, file: InputFile, dialect: Dialect) -> None:
        self.file, self._dialect, self.sep = file, dialect, dialect.sep
        self._first_dropped_line = self._last_line = 0
        # Whether a quoted cell may really be several rows, between two stray quotation marks.
        self.has_swallowed_rows = False
        found = [ColumnProfile(name) for name in dialect.names]
        for lines, cells in self._batches():
            for column, values in zip(found, cells, strict=True):
                column.add_cells(values, lines)
                if dialect.sep == "\t" and "\n" in "".join(values):
                    self.has_swallowed_rows |= any("\n" in cell and "\t" in cell for cell in values)
        # A delimiter at the end of each line makes a column with no name and no values.
        self._kept_indices = [
            number for number, column in enumerate(found) if column.name or not column.is_empty
        ]
        self.columns = {found[number].name: found[number] for number in self._kept_indices}
        if len(self.columns) < len(self._kept_indices):
            name = next(name for name in dialect.names if dialect.names.count(name) > 1)
            raise file.error(
                f"two columns are named {name!r}, and a dict holds one. "
                f"Pass header={dialect.header_line} and names=[...] with a name for each column.",
                dialect.header_line,
            )

    def _batches(self) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
        """For each batch of rows, their line numbers, and their cells by column."""
        dialect, width = self._dialect, len(self._dialect.names)
        found = (
            (line, cells)
            for line, cells in read_rows(self.file, dialect.sep, dialect.quoting, dialect.is_spaced)
            if line > dialect.header_line
        )
        while batch := list(islice(found, max(_BATCH_CELLS // width, 16))):
            batch = [
                (line, cells)
                for line, cells in batch
                if not is_blank(cells) or self._keeps_blank(line, cells)
            ]
            if not batch:
                continue
            lines = [line for line, _ in batch]
            self._last_line = lines[-1]
            rows = [
                cells if len(cells) == width else self._padded_or_cut(cells, line) for line, cells in batch
            ]
            if width > 1 and dialect.header in rows:
                raise self.file.error(
                    "it repeats the header, as when files were pasted together. Remove the line, or give "
                    "load() the list of files.",
                    lines[rows.index(dialect.header)],
                )
            yield lines, list(zip(*rows, strict=True))

    def _keeps_blank(self, line: int, cells: list[str]) -> bool:
        """Whether a blank row counts as a record. If not, the first such line is noted for a warning.

        `,,` is a spreadsheet's blank line, or a row of missing values. `""` can only be the latter.
        """
        if len(cells) != len(self._dialect.names) or (len(cells) == 1 and cells != [""]):
            return False
        if self.file.options.blank_lines or len(cells) == 1:
            return True
        self._first_dropped_line = self._first_dropped_line or line
        return False

    def _padded_or_cut(self, cells: list[str], line: int) -> list[str]:
        """The row at the header's width. Only blank cells may be cut, and only unnamed ones be missing."""
        names = self._dialect.names
        if not is_blank(cells[len(names) :]) or any(names[len(cells) :]):
            raise self.file.error(
                f"it has {len(cells)} fields, and the header has {len(names)}, when split at "
                f"{self._dialect.sep!r}. Repair the line, or pass sep= or header= if those are wrong.",
                line,
            )
        return (cells + [""] * len(names))[: len(names)]

    def rows(self, types: dict[str, type]) -> Iterator[list[dict[str, Any]]]:
        if 0 < self._first_dropped_line < self._last_line and self.file.options.blank_lines is None:
            warn_of_blank_line(self.file, self._first_dropped_line)
        order = [self._kept_indices[list(self.columns).index(name)] for name in types]
        for lines, cells in self._batches():
            values = [
                self.columns[name].convert(cells[number], cls, lines, self.file)
                for number, (name, cls) in zip(order, types.items(), strict=True)
            ]
            yield [dict(zip(types, row, strict=True)) for row in zip(*values, strict=True)]


def _profiled_table(file: InputFile) -> _Table | None:
    """The file's table after the first pass, or None if it has no rows."""

    def attempt(quoting: int) -> _Table | None:
        dialect = find_dialect(file, quoting)
        return None if dialect is None else _Table(file, dialect)

    try:
        table = attempt(csv.QUOTE_MINIMAL)
    except BadFileError as error:
        # Most programs that write tabs do not quote, so a quotation mark there is only text.
        has_tabs = file.options.sep == "\t" if file.options.sep else file.format == "tsv"
        if not has_tabs:
            raise
        try:
            return attempt(csv.QUOTE_NONE)
        except BadFileError:
            raise error from None
    if table is not None and table.has_swallowed_rows:
        with suppress(BadFileError):
            return attempt(csv.QUOTE_NONE)
    return table


def _types(tables: list[_Table]) -> dict[str, type]:
    """The type of each column, by name, for all the tables together."""
    if not tables:
        return {}
    first = tables[0]
    for table in tables:
        if odd := table.columns.keys() ^ first.columns.keys():
            raise table.file.error(
                f"only one of it and {first.file.name} has the column {min(odd)!r}. Load them one by one."
            )
    dtype = first.file.options.dtype
    asked: dict[str, Any] = {}
    if isinstance(dtype, Mapping):
        asked = dict(dtype)
    elif dtype:
        asked = dict.fromkeys(first.columns, dtype)
    for name, cls in asked.items():
        if name not in first.columns:
            raise ArgumentError(
                f"dtype= names {name!r}, and {first.file.name} has {list(first.columns)[:20]}."
            )
        if not any(cls is allowed for allowed in (str, int, float, bool)):
            raise ArgumentError(
                f"{first.file.name} is read as a list of dicts, so dtype= must be str, int, float or bool, "
                f"or a dict of columns to those, and not {cls!r}."
            )
    by_sep: dict[str, list[ColumnProfile]] = {}
    for table in tables:
        by_sep.setdefault(table.sep, []).extend(table.columns.values())
    found = [
        column_types.types_in(list(table.columns.values()), by_sep[table.sep], table.sep, asked, table.file)
        for table in tables
    ]
    return {
        name: asked.get(name) or column_types.common_type({types[name] for types in found})
        for name in first.columns
    }
