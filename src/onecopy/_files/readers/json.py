"""JSON and JSON Lines. Every value comes from the standard library's scanner, so it is what json.load gives.

A value that does not fit the window is a huge array or object. It becomes a stream of its members.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._files.readers.encoding import blocks, line_batches
from onecopy._format.write.stream_values import Pairs, Rows
from onecopy._thresholds import STREAMED_JSON
from onecopy.errors import TooDeepError

_BATCH = 1 << 15
_LONGEST_TOKEN = 32  # a value that ends this near the window's end may go on: `12` of `12.5`
_ARRAY, _OBJECT = ("[", "]"), ("{", "}")
_SPACE = re.compile(r"[ \t\n\r]*")
_MEMBER_START = re.compile(r'\{\s*"[^"]{0,40}"|[\[{"]|')

_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def read(file: InputFile) -> Any:
    if file.format == "jsonl":
        return Rows(chain.from_iterable(_line_values(file)))
    return _Document(file).root()


def _too_deep(file: InputFile, line: int) -> TooDeepError:
    return TooDeepError(
        f"{file.name}, line {line}: it is nested too deep for Python's JSON parser. Flatten it."
    )


def _line_values(file: InputFile) -> Iterator[list[Any]]:
    """The values of a JSON Lines file, in batches."""
    number = 0
    for lines in line_batches(file):
        values = []
        for line in lines:
            number += 1
            try:
                value, end = _scan(line, 0)
            except (StopIteration, ValueError, RecursionError):
                end = -1
            if end == len(line):
                values.append(value)
            elif stripped := line.lstrip("\ufeff").strip():  # files that were joined keep their BOMs
                values.append(_line_value(stripped, file, number))
        value = None
        yield values


def _line_value(line: str, file: InputFile, number: int) -> Any:
    """Parse a line that the fast path could not, with a full error if it is not valid."""
    try:
        return json.loads(line)
    except RecursionError:
        raise _too_deep(file, number) from None
    except ValueError as error:
        cause = f"{error.msg} (column {error.colno})" if isinstance(error, json.JSONDecodeError) else error
        remedy = 'If the file is one JSON value, pass format="json".' if number == 1 else "Repair the line."
        raise file.error(f"it is not valid JSON: {cause}. {remedy}", number) from None


class _Document:
    """Parses one JSON value through a window on its text, which only moves forward."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._blocks = file, blocks(file)
        self._text, self._at, self._is_last = "", 0, False
        self._line, self._column = 1, 0  # of the window's start
        self._window_start = 0  # its offset in the whole text

    def root(self) -> Any:
        if not self._peek():
            raise self._file.error("it is empty, and JSON needs one value. Save it again from its source.")
        value = self._value()
        if isinstance(value, (Rows, Pairs)):
            value.items = chain(value.items, self._check_end())
        else:
            list(self._check_end())
        return value

    def _check_end(self) -> Iterator[Any]:
        """Raise if text follows the root. It yields nothing, so that it can be chained after a stream."""
        if self._peek():
            raise self._error("Extra data", self._at, 'If each line is a value, pass format="jsonl".')
        yield from ()

    def _fill(self, size: int) -> None:
        """Read on until the window has `size` characters ahead, or the file ends."""
        missing = size - (len(self._text) - self._at)
        if missing <= 0 or self._is_last:
            return
        self._line, self._column = self._line_and_column(self._at)
        parts = [self._text[self._at :]]
        self._text, self._at, self._window_start = "", 0, self._window_start + self._at
        while missing > 0 and not self._is_last:
            parts.append(next(self._blocks, ""))
            missing, self._is_last = missing - len(parts[-1]), not parts[-1]
        self._text = "".join(parts)

    def _line_and_column(self, at: int) -> tuple[int, int]:
        start = self._text.rfind("\n", 0, at) + 1
        return self._line + self._text.count("\n", 0, start), at - start + (0 if start else self._column)

    def _error(self, cause: str, at: int, remedy: str = "Repair it there.") -> Exception:
        line, column = self._line_and_column(at)
        if self._is_last and (at >= len(self._text) or cause.startswith("Unterminated")):
            remedy = "The file ends too early: copy it again."
        return self._file.error(
            f"it is not valid JSON: {cause.removesuffix(' at')} at column {column + 1}. {remedy}", line
        )

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or self._is_last:
                return self._text[self._at : self._at + 1]
            self._fill(1)

    def _value(self) -> Any:
        """The next value, or a stream of its members if it is a huge array or object."""
        first = self._peek()
        self._fill(_BATCH)
        while True:
            safe_end = len(self._text) + (1 if self._is_last else -_LONGEST_TOKEN)
            try:
                value, end = _scan(self._text, self._at)
                if end < safe_end:
                    self._at = end
                    return value
                del value
            except StopIteration as stop:
                if stop.value < safe_end:
                    raise self._error("Expecting value", stop.value) from None
            except json.JSONDecodeError as error:
                if self._is_last or (error.pos < safe_end and not error.msg.startswith("Unterminated")):
                    raise self._error(error.msg, error.pos) from None
            except RecursionError:
                raise _too_deep(self._file, self._line_and_column(self._at)[0]) from None
            except ValueError as error:  # too many digits for an int, unless a fraction is still to come
                ends_in_number = not self._text[-_LONGEST_TOKEN:].strip("0123456789.eE+-")
                if self._is_last or not ends_in_number:
                    raise self._file.error(f"{error}.", self._line_and_column(self._at)[0]) from None
            size = len(self._text) - self._at
            if size >= STREAMED_JSON and first in "[{":
                self._at += 1
                members = chain.from_iterable(self._batches(_ARRAY if first == "[" else _OBJECT))
                return Rows(members) if first == "[" else Pairs(members)
            self._fill(2 * size if size >= STREAMED_JSON else min(max(4 * size, _BATCH), STREAMED_JSON))

    def _member(self, is_keyed: bool) -> Any:
        if not is_keyed:
            return self._value()
        if self._peek() != '"':
            raise self._error("Expecting property name enclosed in double quotes", self._at)
        key = self._value()
        if self._peek() != ":":
            raise self._error("Expecting ':' delimiter", self._at)
        self._at += 1
        return key, self._value()

    def _batches(self, brackets: tuple[str, str]) -> Iterator[Any]:
        """The members after an opening bracket, in batches."""
        is_keyed = brackets == _OBJECT
        _, closing = brackets
        if self._peek() == closing:
            self._at += 1
            return
        retry_at, pause = 0, _BATCH  # after `_batch` fails, it is tried again ever more rarely
        while True:
            yield [self._member(is_keyed)]
            last = self._text[self._at - 1 : self._at]
            if (mark := self._peek()) != ",":
                if mark != closing:
                    raise self._error("Expecting ',' delimiter", self._at)
                self._at += 1
                return
            if self._window_start + self._at >= retry_at:
                self._fill(2 * _BATCH)
                before = last if last in ']}"' else ""
                start = _SPACE.match(self._text, self._at + 1).end()  # type: ignore[union-attr]
                end = _MEMBER_START.match(self._text, start).end()  # type: ignore[union-attr]
                separator = before + self._text[self._at : end]
                while batch := self._batch(brackets, separator, len(before)):
                    pause = _BATCH
                    yield batch.items() if is_keyed else batch
                retry_at, pause = self._window_start + self._at + pause, min(2 * pause, STREAMED_JSON)
            self._at += 1

    def _batch(self, brackets: tuple[str, str], separator: str, comma: int) -> Any:
        """Parse many members from a comma on in one call, which is several times faster than one each.

        `separator` is the text that stood around the comma between two earlier members, with the comma at
        index `comma`. It is only a guess at where a later member ends. If the text up to there is valid
        between brackets, then the guess was right. Otherwise this returns None.
        """
        self._fill(_BATCH)
        end = self._text.rfind(separator, self._at + 1, self._at + _BATCH)
        if end >= 0:
            opening, closing = brackets
            text = opening + self._text[self._at + 1 : end + comma] + closing
            with suppress(StopIteration, ValueError, RecursionError):
                batch, length = _scan(text, 0)
                if length == len(text) and batch:
                    self._at = end + comma
                    return batch
        return None
