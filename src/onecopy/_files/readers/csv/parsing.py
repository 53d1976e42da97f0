"""Cuts a table's text into chunks of whole rows, and has Arrow parse them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import csv

from onecopy._files.readers.csv.layout import is_rarely_quoted, splitter_for
from onecopy._files.readers.csv.rows import Ragged, StrayQuote
from onecopy._files.text import LONGEST_RECORD, TOO_LONG, Chunk, Text
from onecopy._os.memory_limits import check_room
from onecopy._thresholds import STREAMED_TEXT
from onecopy.errors import BadFileError

_COPIES = 5  # of a long row: the window, the rewritten row, Arrow's two and the encoded one
_COLUMNS_PER_CHUNK, _MOST_CHUNKS = 4096, 3  # wide rows come in larger ones, as Arrow has a cost per column
_POOL = pa.system_memory_pool()  # Arrow's own keeps tens of MiB for each thread
_UNCLOSED = "A quotation mark may be unclosed."


class BadRowError(BadFileError):
    """A row cannot be split, which may be because its quotation marks are only text."""


class Tidied(NamedTuple):
    """A chunk's rows, rewritten."""

    content: bytes
    starts: "memoryview[int]"  # the index of each
    first_dropped: int  # of a blank row, or -1


def line_ends(text: Text, size: int) -> Iterator[int]:
    """The index after the window's last line, each time that it has grown, up to the limit on a row."""
    start = text.offset
    while True:
        if size > STREAMED_TEXT:
            if len(text.data) - text.at >= LONGEST_RECORD:
                raise _bad_row(text, f"{TOO_LONG} {_UNCLOSED} Repair it, or pass quote=None.", start)
            with text.long_record(start, f"{_UNCLOSED} "):
                check_room((_COPIES - 1) * size, "Parsing it")
        text.fill(size)
        yield text.last_line_end() or text.at
        if text.is_last:
            return
        size = min(2 * max(size, len(text.data) - text.at), LONGEST_RECORD)


class Parser:
    """For the rows of one table, which have `width` cells. The first `named` of them must be there."""

    def __init__(
        self, text: Text, sep: str, quote: str | None, is_spaced: bool, width: int, named: int
    ) -> None:
        self._file, self._sep, self._width, self._named = text.file, sep, width, named
        self._splitter = splitter_for(sep, quote, is_spaced)
        self._chunk_size = text.chunk_size * min(1 + width // _COLUMNS_PER_CHUNK, _MOST_CHUNKS)
        self.is_regular = len(sep) == 1 and "\0" < sep < "\x7f" and not is_spaced  # so far, so that Arrow can have the text
        self.has_swallowed_rows = False  # whether a quoted cell may be several rows, between two stray marks
        self._names = list(map(str, range(width)))
        self._as_bytes = csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.binary()))
        self._tidy_options = csv.ParseOptions(quote_char=quote or '"', newlines_in_values=True)
        if self.is_regular:
            self._options = csv.ParseOptions(
                delimiter=sep, quote_char=quote or False, newlines_in_values=True, ignore_empty_lines=width > 1
            )

    def chunks(self, text: Text) -> Iterator[Chunk]:
        while text.at < len(text.data) or not text.is_last:
            for stop in line_ends(text, self._chunk_size):
                with self._naming_lines(text, text.offset - text.at):
                    end, has_rows = self._splitter.whole_rows(
                        text.data, text.at, stop, is_rarely_quoted(self._sep)
                    )
                    if text.is_last and end < stop:
                        raise StrayQuote(end)
                self.has_swallowed_rows |= has_rows
                if end > text.at:
                    yield text.take(end)
                    break

    def batch(self, chunk: Chunk) -> Any:
        """The chunk as binary columns, or None unless it is regular. Arrow would drop a leading BOM."""
        if self.is_regular and not chunk.data.startswith(b"\xef\xbb\xbf", chunk.start):
            with suppress(pa.ArrowInvalid):
                return self._parse(memoryview(chunk.data)[chunk.start : chunk.stop], self._options)
        return None

    def tidy(self, text: Text, chunk: Chunk) -> Tidied:
        keeps_blanks = bool(self._file.options.blank_lines)
        with self._naming_lines(text, chunk.offset - chunk.start):
            content, starts, first_dropped = self._splitter.tidy(
                chunk.data, chunk.start, chunk.stop, self._width, self._named, keeps_blanks
            )
        return Tidied(content, memoryview(starts).cast("q"), first_dropped)

    def tidy_batch(self, tidied: Tidied) -> Any:
        """None if it has no rows."""
        return self._parse(memoryview(tidied.content), self._tidy_options) if tidied.content else None

    def cell(self, chunk: Chunk, start: int, column: int) -> bytes:
        """That of the row at the index `start`, for a message."""
        cells, *_ = self._splitter.row_at(chunk.data, start, chunk.stop, column + 1) or ([],)
        return cells[column] if column < len(cells) else b""

    def _parse(self, content: memoryview, options: Any) -> Any:
        # Arrow's own threads may free the buffer, and would need the GIL for one of Python's, even at exit.
        buffer = pa.allocate_buffer(len(content), _POOL)
        memoryview(buffer).cast("B")[:] = content
        reading = csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=self._names)
        table = csv.read_csv(pa.BufferReader(buffer), reading, options, self._as_bytes, _POOL)
        return next(iter(table.combine_chunks().to_batches()), None)

    @contextmanager
    def _naming_lines(self, text: Text, base: int) -> Iterator[None]:
        try:
            yield
        except StrayQuote as fault:
            raise quote_error(text, base + fault.args[0], self._sep) from None
        except Ragged as fault:
            start, count = fault.args
            raise _bad_row(
                text,
                f"it has {count} fields, and the header has {self._width}, when split at {self._sep!r}. "
                "Repair the line, or pass sep= or header= if those are wrong.",
                base + start,
            ) from None


def quote_error(text: Text, offset: int, sep: str) -> Exception:
    return _bad_row(
        text,
        "its quotation marks do not pair up. Repair the line, or pass quote=None if they are only text, "
        f"or sep= if it is not {sep!r}.",
        offset,
    )


def _bad_row(text: Text, cause: str, offset: int) -> BadRowError:
    return BadRowError(*text.error(cause, offset).args)
