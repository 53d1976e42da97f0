"""Text, as a list of its lines. A line ends at LF, CRLF or CR, and nowhere else."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from onecopy._files.input_file import InputFile
from onecopy._files.readers.lines import put_lines, put_part
from onecopy._files.text import Chunk, Text, read_text
from onecopy._files.threads import Threads
from onecopy._format.encode.block import Block
from onecopy._format.encode.output import Output


class BlankLines:
    """Notes the blank lines that are left out, to warn if one comes before a row."""

    def __init__(self) -> None:
        self._first_dropped, self._last_kept = -1, -1

    def add(self, base: int, first_dropped: int, last_kept: int) -> None:
        """Take account of the next chunk. Its indices count from the offset `base`, and -1 is none."""
        if first_dropped >= 0 > self._first_dropped:
            self._first_dropped = base + first_dropped
        if last_kept >= 0:
            self._last_kept = base + last_kept

    def warn(self, text: Text) -> None:
        if text.file.options.blank_lines is None and 0 <= self._first_dropped < self._last_kept:
            text.file.warn(
                f"line {text.locate(self._first_dropped).line} is blank and was left out, so later ones move "
                "up. If they must line up with another file's, pass blank_lines=True. Otherwise pass "
                "blank_lines=False."
            )


def write_rows(files: list[InputFile], output: Output, threads: Threads) -> None:
    for file in files:
        read_text(file, output, partial(_write_lines, output, threads))


def _write_lines(output: Output, threads: Threads, text: Text) -> None:
    keeps_blanks, blanks = bool(text.file.options.blank_lines), BlankLines()

    def chunks() -> Iterator[Chunk]:
        while stop := text.find_line_end():
            yield text.take(stop)

    def encode(chunk: Chunk) -> tuple[Block, tuple[int, int]]:
        block = output.block()
        return block, put_lines(chunk.data, chunk.start, chunk.stop, block, keeps_blanks)

    while True:
        with closing(threads.map(encode, chunks(), Chunk.size)) as results:
            for chunk, (block, indices) in results:
                output.put_items(block)
                blanks.add(chunk.offset - chunk.start, *indices)
        if text.at == len(text.data):
            return blanks.warn(text)
        start, mark = text.offset, output.mark()
        if _write_long_line(output, text) or keeps_blanks:
            blanks.add(start, -1, 0)
        else:
            blanks.add(start, 0, -1)
            output.rewind(mark)


def _write_long_line(output: Output, text: Text) -> bool:
    """Returns whether it has more than spaces."""
    start, is_ended, is_filled = text.offset, False, False
    output.start_item()
    output.open(str, is_lazy=False)
    with text.long_record(start):
        while not is_ended:
            text.fill(text.chunk_size)
            text.check_length(start)
            block = output.block()
            text.at, is_ended, is_blank = put_part(text.data, text.at, text.is_last, block)
            is_filled |= not is_blank
            output.put(block)
    output.close()
    return is_filled
