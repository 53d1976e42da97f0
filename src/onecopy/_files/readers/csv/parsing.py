"""Cuts a table's text into chunks of whole rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from onecopy._files.readers.csv.layout import is_rarely_quoted, splitter_for
from onecopy._files.readers.csv.rows import Ragged, Rows, StrayQuote
from onecopy._files.text import LONGEST_RECORD, TOO_LONG, Chunk, Text
from onecopy._os.memory_limits import check_room
from onecopy._thresholds import STREAMED_TEXT
from onecopy.errors import BadFileError

_COPIES = 4  # of a long row: the window, its cells without doubled marks, the encoded row and the stored one
_UNCLOSED = "A quotation mark may be unclosed."


class BadRowError(BadFileError):
    """A row cannot be split, which may be because its quotation marks are only text."""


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
        self._seeks_rows = is_rarely_quoted(sep) and text.file.options.quote == "auto"
        # The offset of the first quoted cell that may be several rows, between two stray marks.
        self.doubtful_cell: int | None = None

    def chunks(self, text: Text) -> Iterator[Chunk]:
        while text.at < len(text.data) or not text.is_last:
            for stop in line_ends(text, text.chunk_size):
                with self._naming_lines(text, base := text.offset - text.at):
                    end, doubtful, has_doubled_marks = self._splitter.whole_rows(
                        text.data, text.at, stop, self._seeks_rows, self._width == 1
                    )
                    if text.is_last and end < stop:
                        raise StrayQuote(end)
                if has_doubled_marks:  # so its writer did quote cells
                    self._seeks_rows, self.doubtful_cell = False, None
                elif doubtful >= 0 and self.doubtful_cell is None:
                    self.doubtful_cell = base + doubtful
                if end > text.at:
                    yield text.take(end)
                    break

    @contextmanager
    def rows(self, text: Text, chunk: Chunk) -> Iterator[Rows]:
        keeps_blanks = bool(self._file.options.blank_lines)
        with self._naming_lines(text, chunk.offset - chunk.start):
            yield Rows(
                self._splitter, chunk.data, chunk.start, chunk.stop, self._width, self._named, keeps_blanks
            )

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
