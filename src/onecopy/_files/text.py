"""A window that moves over a text file's UTF-8, and is cut into chunks for the parsers."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from onecopy._files.encoding import Utf8Stream, assume_legacy
from onecopy._files.input_file import InputFile, ReadAgain
from onecopy._format.encode.block import NotUtf8
from onecopy._format.encode.output import Output
from onecopy._thresholds import STREAMED_TEXT
from onecopy.errors import BadFileError, NoRoomError

LONGEST_RECORD = 1 << 30  # bytes in a string, a line of text or a table's row
TOO_LONG = "a record of over 1 GiB starts here, which is the limit."
_CHUNK = 1 << 20
_CONTINUATIONS = bytes(range(0x80, 0xC0))

_Result = TypeVar("_Result")


class Chunk(NamedTuple):
    """The part of `data` from `start` to `stop`. A parser may look at the rest."""

    data: bytes
    start: int
    stop: int
    offset: int  # of `start`, in the whole text
    is_last: bool  # whether `data` reaches the end of that

    def size(self) -> int:
        return self.stop - self.start


class Place(NamedTuple):
    """Both count from 1."""

    line: int
    column: int


class Text:
    """The window is `data` from the index `at` on. Lines are counted only for a message, by reading again."""

    def __init__(self, file: InputFile, stream: Utf8Stream) -> None:
        self.file, self._stream, self.chunk_size = file, stream, _CHUNK
        self.data, self.at, self.is_last = b"", 0, False
        self._data_offset = 0
        self._unread: deque[memoryview] = deque()  # what follows `data`, and has left the stream
        self._failure: Exception | None = None

    @property
    def offset(self) -> int:
        """That of `at`, in the whole text."""
        return self._data_offset + self.at

    def fill(self, size: int) -> None:
        """Read on until the window has `size` bytes, or the text ends."""
        missing = size - (len(self.data) - self.at)
        if missing <= 0 or self.is_last:
            return
        parts: list[bytes | memoryview] = [memoryview(self.data)[self.at :]]
        while missing > 0 and not self.is_last:
            parts.append(self._read(missing, self.offset + size - missing))
            missing, self.is_last = missing - len(parts[-1]), not parts[-1]
        self.data, self.at, self._data_offset = b"".join(parts), 0, self.offset

    def _read(self, size: int, offset: int) -> bytes | memoryview:
        if self._unread:
            part = self._unread.popleft()
            self._push(part[size:])
            return part[:size]
        if self._failure is None:
            try:
                block = self._stream.read(size)
                if (zero := block.find(0)) < 0 or self.file.options.encoding:
                    return block
                cause = "it has a zero byte, so it is not text in a common encoding."
                raise self.error(f"{cause} Unpack it, or pass format= or encoding=.", offset + zero)
            except Exception as error:
                self._failure = error  # whoever reads ahead may drop it, and the stream would seem to end
        raise self._failure

    def _push(self, part: memoryview) -> None:
        if part:
            self._unread.appendleft(part)
            self.is_last = False

    def shrink(self) -> None:
        """Cut the window back to one chunk."""
        if (end := self.at + self.chunk_size) < len(self.data):
            self._push(memoryview(self.data)[end:])
            self.data, self.at, self._data_offset = self.data[self.at : end], 0, self.offset

    def take(self, stop: int) -> Chunk:
        chunk = Chunk(self.data, self.at, stop, self.offset, self.is_last)
        self.at = stop
        return chunk

    def go_back(self, chunks: Iterable[Chunk], at: int) -> None:
        """Return to the index `at` in the first of `chunks`, which are the last that were taken."""
        first, *later = [*chunks, self.take(len(self.data))]
        reached = first.offset + len(first.data) - first.start
        parts = []
        for chunk in later:
            parts.append(memoryview(chunk.data)[chunk.start + reached - chunk.offset :])
            reached += len(parts[-1])
        self.data, self.at, self._data_offset = first.data, at, first.offset - first.start
        for part in reversed(parts):
            self._push(part)

    def skip_to(self, offset: int) -> None:
        while self.offset < offset and (self.at < len(self.data) or not self.is_last):
            self.fill(self.chunk_size)
            self.at += min(offset - self.offset, len(self.data) - self.at)

    def window_sizes(self) -> Iterator[int]:
        """The sizes to try for a whole record, up to that from which it is written a part at a time."""
        yield from (self.chunk_size, STREAMED_TEXT // 2, STREAMED_TEXT)

    def find_line_end(self) -> int:
        """The index after the last whole line in the next chunk. 0 at the end, or if its first is long."""
        for size in self.window_sizes():
            self.fill(size)
            if (end := self.last_line_end()) > self.at:
                return end
        return 0

    def last_line_end(self) -> int:
        """The index after the window's last whole line, or 0. A CR near its end may be half of one."""
        if self.is_last:
            return len(self.data)
        after_lf = self.data.rfind(b"\n", self.at) + 1
        return max(after_lf, self.data.rfind(b"\r", after_lf or self.at, -2) + 1)

    def check_length(self, start: int) -> None:
        """For a record that starts at this offset, and has not ended."""
        if self.offset - start > LONGEST_RECORD:
            raise self.error(f"{TOO_LONG} Split it, or repair it.", start)

    @contextmanager
    def long_record(self, start: int, hint: str = "") -> Iterator[None]:
        """Name the record's line, if memory runs short."""
        try:
            yield
        except NoRoomError as error:
            where = f"{self.file.name}, line {self.locate(start).line}"
            raise NoRoomError(f"{where}: a very long record starts here. {hint}{error}") from None

    def error(self, cause: str, offset: int) -> BadFileError:
        return self.file.error(cause, self.locate(offset).line)

    def locate(self, offset: int) -> Place:
        """In one JSON value only LF ends a line, as for `json.load`. Elsewhere CR and CRLF do too."""
        line, column, last = 1, 1, b""
        with self.file.open() as stream:
            utf8 = Utf8Stream(self.file, stream)
            while offset and (block := utf8.read(min(offset, _CHUNK))):
                offset -= len(block)
                if self.file.format != "json":
                    block, last = block.removeprefix(b"\n" if last == b"\r" else b""), block[-1:]
                    block = re.sub(rb"\r\n?", b"\n", block) if b"\r" in block else block
                start = block.rfind(b"\n") + 1
                line += block.count(b"\n")
                column = (1 if start else column) + len(block[start:].translate(None, _CONTINUATIONS))
        return Place(line, column)


@contextmanager
def open_text(file: InputFile) -> Iterator[Text]:
    with file.open() as stream:
        yield Text(file, Utf8Stream(file, stream))


def read_text(file: InputFile, output: Output, read: Callable[[Text], _Result]) -> _Result:
    """Call `read`, and again from the start whenever it finds that the file is to be read another way."""
    mark = output.mark()
    while True:
        try:
            with open_text(file) as text:
                return read(text)
        except NotUtf8:
            if file.encoding:
                raise file.error("it has half of a surrogate pair, which is no text. Repair it.") from None
            assume_legacy(file)
        except ReadAgain:
            pass
        output.rewind(mark)
