"""JSON and JSON Lines, as `json.load` reads them.

A value that fits the window is encoded whole. A longer array or object is cut into runs of members, which
several threads encode. Where a member starts can only be guessed from the text around it, so a run counts
only if the one before ended just there. A member that is too long, or not valid, is then read on its own.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import closing as closed

from onecopy._files.input_file import InputFile, ReadAgain
from onecopy._files.readers.json.parser import TOO_DEEP, Invalid, Window
from onecopy._files.text import Chunk, Text, read_text
from onecopy._files.threads import Threads
from onecopy._format.encode.block import Block
from onecopy._format.encode.output import Output
from onecopy._format.wire.tags import MAX_DEPTH
from onecopy._thresholds import GIANT_WEIGHT, STREAMED_TEXT
from onecopy._util.messages import size_text
from onecopy.errors import TooDeepError

_CLOSING = {b"[": b"]", b"{": b"}"}
_LINES = b""  # in place of a closing bracket
_SHORTEST_TAIL = 1 << 12
_LONGEST_CHARACTER = 4


def write(file: InputFile, output: Output, threads: Threads) -> None:
    """Write the file's value, which for JSON Lines is a list."""
    read_text(file, output, lambda text: _Reader(text, output, threads).write(is_joined=False))


def write_rows(files: list[InputFile], output: Output, threads: Threads) -> None:
    for file in files:
        read_text(file, output, lambda text: _Reader(text, output, threads).write(is_joined=True))


class _Reader:
    def __init__(self, text: Text, output: Output, threads: Threads) -> None:
        self._text, self._file, self._output, self._threads = text, text.file, output, threads
        self._has_lines = text.file.format == "jsonl"

    def write(self, is_joined: bool) -> None:
        """With `is_joined`, the file's rows go into the list that is open."""
        try:
            if self._has_lines:
                self._write_lines(is_joined)
            else:
                self._write_document(is_joined)
        except Invalid as fault:
            raise self._error(*fault.args) from None
        except RecursionError:
            raise self._error(TOO_DEEP, self._text.at) from None

    def _write_lines(self, is_joined: bool) -> None:
        if not is_joined:
            self._output.open(list, is_lazy=True)
        self._write_members(_LINES, is_lazy=True)
        if not is_joined:
            self._output.close()

    def _write_document(self, is_joined: bool) -> None:
        text, first = self._text, self._peek()
        if not first:
            raise self._file.error("it is empty, and JSON needs one value. Save it again from its source.")
        start = text.offset
        if is_joined and first == b"[":
            self._write_members(b"]", is_lazy=True)
        else:
            self._write_value(is_lazy=True)
        end = text.offset
        if self._peek():
            lines = [text.locate(offset).line for offset in (start, end, text.offset)]
            if self._file.options.format is None and lines[0] == lines[1] < lines[2]:
                self._file.format = "jsonl"
                raise ReadAgain
            raise self._error("Extra data", text.at, remedy='If each line is a value, pass format="jsonl".')
        if is_joined and first != b"[":
            raise self._file.error(
                f"it holds {'an object' if first == b'{' else 'no list'}, so it cannot be joined to the "
                'other files\' rows. Load them one by one, or pass format="jsonl" if each line is a row.'
            )

    def _window(self, closing: bytes = _LINES) -> Window:
        return Window(self._text.data, self._text.is_last, self._has_lines, closing, self._output.depth())

    def _peek(self, crosses_lines: bool | None = None) -> bytes:
        """Skip white space, and return the next byte. `crosses_lines` is given between a file's lines."""
        text = self._text
        while True:
            window = self._window()
            is_inside = crosses_lines is None
            text.at = (
                window.skip_white(text.at) if is_inside else window.skip_blank(text.at, bool(crosses_lines))
            )
            if text.is_last or len(text.data) - text.at >= _LONGEST_CHARACTER:
                return text.data[text.at : text.at + 1]
            text.fill(text.chunk_size)

    def _write_value(self, is_lazy: bool, is_key: bool = False) -> None:
        text, output, block = self._text, self._output, self._output.block()
        for size in 0, STREAMED_TEXT:
            text.fill(size)
            end, weight = self._window().put_value(text.at, block, is_lazy, is_key)
            if end is not None:
                text.at = end
                return output.put(block)
        first = text.data[text.at : text.at + 1]
        if first == b'"' and not is_key:
            return self._write_string()
        if first not in _CLOSING:
            cause = f"it has a key or a number of over {size_text(STREAMED_TEXT)}, which is the limit."
            raise text.error(f"{cause} Repair it there.", text.offset)
        if output.depth() >= MAX_DEPTH:
            raise RecursionError
        # A line that is long only by its strings, such as images in base64, stays a record.
        is_lazy = not self._has_lines or self._file.has_lazy_lines or 4 * weight > GIANT_WEIGHT
        output.open(list if first == b"[" else dict, is_lazy)
        self._write_members(_CLOSING[first], is_lazy)
        if not output.close():
            self._file.has_lazy_lines = True
            raise ReadAgain

    def _write_string(self) -> None:
        text, start, is_closed = self._text, self._text.offset, False
        text.at += 1
        self._output.open(str, is_lazy=False)
        with text.long_record(start):
            while not is_closed:
                text.fill(text.chunk_size)
                text.check_length(start)
                block = self._output.block()
                try:
                    text.at, is_closed = self._window().put_characters(text.at, block)
                except Invalid as fault:
                    cause, index, is_at_end = fault.args
                    raise self._error(
                        cause, text.at + start - text.offset if index is None else index, is_at_end
                    ) from None
                self._output.put(block)
        self._output.close()

    def _write_members(self, closing: bytes, is_lazy: bool) -> None:
        """Write the members of the array or object that starts here, or the lines."""
        text = self._text
        if closing:
            text.at += 1
            if self._peek() == closing:
                text.at += 1
                return
        text.fill(STREAMED_TEXT)
        are_lazy, usual_size = self._window(closing).survey(text.at)
        are_lazy = are_lazy and is_lazy
        tail = max(4 * usual_size, _SHORTEST_TAIL)
        text.shrink()
        while not self._write_runs(closing, are_lazy, tail) and not self._write_member(closing, are_lazy):
            tail = min(2 * tail, STREAMED_TEXT)

    def _write_member(self, closing: bytes, is_lazy: bool) -> bool:
        """Write one member on its own, or raise its fault. Returns whether it was the last."""
        text = self._text
        if not closing and not self._peek(crosses_lines=True):
            return True
        self._output.start_item()
        if closing == b"}":
            if self._peek() != b'"':
                raise Invalid("Expecting property name enclosed in double quotes", text.at, self._is_at_end())
            self._write_value(is_lazy=False, is_key=True)
            self._expect((b":",), "Expecting ':' delimiter")
        self._peek()
        self._write_value(is_lazy)
        if closing:
            return self._expect((b",", closing), "Expecting ',' delimiter") == closing
        if self._peek(crosses_lines=False) not in b"\r\n":
            raise Invalid("Extra data", text.at)
        return False

    def _expect(self, marks: tuple[bytes, ...], fault: str) -> bytes:
        if (mark := self._peek()) not in marks:
            raise Invalid(fault, self._text.at, self._is_at_end())
        self._text.at += 1
        return mark

    def _is_at_end(self) -> bool:
        return self._text.at == len(self._text.data)

    def _write_runs(self, closing: bytes, are_lazy: bool, tail: int) -> bool:
        """Write members for as long as the runs join up. Returns whether the closing bracket was reached."""
        text, output, depth = self._text, self._output, self._output.depth()
        unwritten: deque[Chunk] = deque()

        def chunks() -> Iterator[Chunk]:
            while stop := self._find_cut(closing, tail):
                unwritten.append(text.take(stop))
                yield unwritten[-1]

        def encode(chunk: Chunk) -> tuple[Block, int, bool]:
            block, window = output.block(), Window(chunk.data, chunk.is_last, self._has_lines, closing, depth)
            return block, *window.put_members(chunk.start, chunk.stop, block, are_lazy)

        with closed(self._threads.map(encode, chunks(), Chunk.size)) as results:
            for chunk, (block, end, is_closed) in results:
                output.put_items(block)
                if is_closed or end != chunk.stop:
                    text.go_back(unwritten, end)
                    return is_closed
                unwritten.popleft()
        return False

    def _find_cut(self, closing: bytes, tail: int) -> int:
        """Where the next run seems to end, or 0 if no member is whole. The search starts `tail` back."""
        text = self._text
        if not closing:
            return text.find_line_end()
        for size in text.window_sizes():
            text.fill(size)
            end = len(text.data)
            if text.is_last:
                return end if text.at < end else 0
            window = self._window(closing)
            while tail < end - text.at:
                if cut := window.find_cut(end - tail, is_guess=True):
                    return cut
                tail *= 4
            if cut := window.find_cut(text.at, is_guess=False):
                return cut
        return 0

    def _error(self, cause: str, index: int, is_at_end: bool = False, remedy: str = "") -> Exception:
        line, column = self._text.locate(self._text.offset - self._text.at + index)
        if cause == TOO_DEEP:
            return TooDeepError(
                f"{self._file.name}, line {line}: it is nested too deep at column {column}. The limit is "
                f"{MAX_DEPTH} levels, or what the thread's stack holds. Flatten it."
            )
        if self._has_lines and line == 1:
            remedy = 'If the file is one JSON value, pass format="json".'
        elif is_at_end:
            remedy = "The file ends too early: copy it again."
        return self._file.error(
            f"it is not valid JSON: {cause} at column {column}. {remedy or 'Repair it there.'}", line
        )
