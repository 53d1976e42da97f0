"""One file's table: a pass over its rows writes them, and notes what the cells show of the columns' types."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from onecopy._files.readers.csv import numbers as flag
from onecopy._files.readers.csv.cells import RowEncoder
from onecopy._files.readers.csv.layout import Layout
from onecopy._files.readers.csv.parsing import Parser
from onecopy._files.readers.records import record_parts
from onecopy._files.readers.txt import BlankLines
from onecopy._files.text import Chunk, Text, open_text
from onecopy._files.threads import Threads
from onecopy._format.encode.block import Block, check_utf8
from onecopy._format.encode.output import Output

_FLAGS, _WORDS, _NUMBERS = range(3)  # the columns of an array of findings


class Field(NamedTuple):
    """How one column is written."""

    name: str
    source: int  # its number in the file
    cls: type
    mark: str
    is_asked: bool  # whether dtype= gave its type


class _Encoded(NamedTuple):
    """What came of one chunk."""

    block: Block | None
    findings: np.ndarray
    # Each row is given by its index in the chunk's data, and -1 is none.
    misfit: tuple[int, int] | None  # the row and column of a cell that does not have its field's type
    header_row: int  # the first that equals the header
    first_dropped: int  # a blank row
    last_kept: int


class Table:
    def __init__(self, text: Text, layout: Layout, names: list[str], quote: str | None) -> None:
        """`text` is at the first row."""
        self.file, self.layout, self.names, self._first_row = text.file, layout, names, text.offset
        named = max((number + 1 for number, name in enumerate(names) if name), default=0)
        self.parser = Parser(text, layout.sep, quote, layout.is_spaced, len(names), named)
        self.written: list[Field] | None = None  # the fields with which all its rows are in the store
        self.flags = [0] * len(names)  # by column
        self.strays: set[int] = set()  # the columns whose numbers a few words make text
        self.blanks, self.doubts = BlankLines(), list(layout.doubts)
        self._is_header_numeric = not any(flag.cell_flags(cell) & flag.WORD for cell in layout.header)
        self.repeated_header: int | None = None  # the offset of the first row that equals the header
        self._findings = np.zeros((len(names), 3), np.int64)
        # A chunk's offset and size, and the flags after it.
        self._changes: list[tuple[int, int, list[int]]] = []

    def columns(self) -> dict[str, int]:
        """Their numbers by name. A delimiter at the end of each line makes one with no name and no values."""
        kept = [(name, number) for number, name in enumerate(self.names) if name or self.flags[number]]
        if len(columns := dict(kept)) < len(kept):
            (name, _), *_ = Counter(name for name, _ in kept).most_common(1)
            with open_text(self.file) as text:
                line = text.locate(self.layout.header_offset).line
            raise self.file.error(
                f"two columns are named {name[:60]!r}, and a dict holds one. If the file has no header, pass "
                f"names=[...] with a name for each column. If this is its header, pass header={line} too.",
                line,
            )
        return columns

    def keeps_repeated_header(self, fields: list[Field]) -> bool:
        """Whether a row that equals the header can be a record."""
        return self._is_header_numeric or all(field.cls is str for field in fields)

    def chunks(self, text: Text) -> Iterator[Chunk]:
        text.skip_to(self._first_row)
        text.shrink()
        return self.parser.chunks(text)

    def preview(self, text: Text, chunks: Iterator[Chunk], output: Output) -> Iterator[Chunk]:
        """Note what the first chunk shows. Returns all the chunks."""
        if first := next(chunks, None):
            self._note(text, first, self._encode(text, first, self._encoder(None, output), None))
        return chain([first] if first else [], chunks)

    def write(
        self,
        text: Text,
        chunks: Iterator[Chunk],
        fields: list[Field] | None,
        output: Output,
        threads: Threads,
    ) -> None:
        """Write rows for as long as their cells have the fields' types, and note what all of them show."""
        encoder, self.written = self._encoder(fields, output), fields

        def encode(chunk: Chunk) -> _Encoded:
            return self._encode(text, chunk, encoder, None if self.written is None else output.block())

        with closing(threads.map(encode, chunks, Chunk.size)) as results:
            for chunk, encoded in results:
                self._note(text, chunk, encoded)
                if encoded.misfit and self.written is not None:
                    start, column = encoded.misfit
                    self._misfit = chunk.offset + start - chunk.start, chunk.stop - start, column
                    self.written = None
                if encoded.block and self.written is not None:
                    output.put_items(encoded.block)

    def misfit_error(self, fields: list[Field]) -> Exception:
        """For the cell that ended the last `write`."""
        offset, size, column = self._misfit
        field = next(field for field in fields if field.source == column)
        cell, line = self._find(offset, size, column)
        cause = f"{cell!r} in the column {field.name!r} is no {field.cls.__name__}."
        return self.file.error(f"{cause} Change dtype= or decimal=.", line)

    def example(self, column: int, wanted: int) -> tuple[str, int]:
        """The first cell that has this flag, and its line."""
        offset, size = next((offset, size) for offset, size, flags in self._changes if flags[column] & wanted)
        return self._find(offset, size, column, wanted)

    def _find(self, offset: int, size: int, column: int, wanted: int = 0) -> tuple[str, int]:
        """The column's first cell in this part of the text, or the first with a wanted flag. And its line."""
        with open_text(self.file) as text:
            text.skip_to(offset)
            text.fill(size)
            chunk = text.take(text.at + size)
            with self.parser.rows(text, chunk) as rows:
                cell = rows.next_cell(column)
                while wanted and not flag.cell_flags(cell) & wanted:
                    cell = rows.next_cell(column)
            line = text.locate(offset + rows.start - chunk.start).line
        return cell.decode(errors="replace").strip()[:60], line

    def _encoder(self, fields: list[Field] | None, output: Output) -> RowEncoder:
        used = [(field.source, field.cls, field.mark, field.is_asked) for field in fields or ()]
        unused = set(range(len(self.names))) - {source for source, *_ in used}
        names = [field.name for field in fields or ()]
        prefix, suffix = (b"", b"") if fields is None else record_parts(names, self.file.partitions, output)
        return RowEncoder(
            [*used, *((source, None, ".", False) for source in unused)],
            prefix,
            suffix,
            [cell.decode().strip().encode() for cell in self.layout.header],
            self.keeps_repeated_header(fields or []),
            self._is_header_numeric,
        )

    def _encode(self, text: Text, chunk: Chunk, encoder: RowEncoder, block: Block | None) -> _Encoded:
        """This runs on any thread."""
        findings = np.zeros_like(self._findings)
        findings[:, _FLAGS] = self._findings[:, _FLAGS]
        with self.parser.rows(text, chunk) as rows:
            misfit, header_row = encoder.encode(rows, block, findings)
        if block is None or misfit:  # writing checks the text, and this may show that it is not UTF-8
            check_utf8(chunk.data, chunk.start, chunk.stop)
        return _Encoded(block, findings, misfit, header_row, rows.first_dropped, rows.start)

    def _note(self, text: Text, chunk: Chunk, encoded: _Encoded) -> None:
        found, known = encoded.findings, self._findings
        self.blanks.add(chunk.offset - chunk.start, encoded.first_dropped, encoded.last_kept)
        if encoded.header_row >= 0 and self.repeated_header is None:
            self.repeated_header = chunk.offset + encoded.header_row - chunk.start
        new = found[:, _FLAGS] & ~known[:, _FLAGS]
        known[:, _NUMBERS] += found[:, _NUMBERS]
        if new.any():
            was_text = _are_text(known[:, _FLAGS])
            known[:, _FLAGS] |= new
            self.flags = known[:, _FLAGS].tolist()
            self._changes.append((chunk.offset, chunk.size(), self.flags))
            are_few = (2 * found[:, _WORDS] <= known[:, _NUMBERS]) & (known[:, _FLAGS] & flag.CODE == 0)
            are_new = _are_text(known[:, _FLAGS]) & ~was_text & (found[:, _WORDS] > 0)
            self.strays.update(np.flatnonzero(are_new & are_few).tolist())


def _are_text(flags: np.ndarray) -> Any:
    mixed = flag.BOOL | flag.NUMBER
    return (flags & flag.WORD != 0) | (flags & mixed == mixed)
