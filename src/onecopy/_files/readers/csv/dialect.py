"""Finds a table's delimiter and its header."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from onecopy._files.input_file import InputFile
from onecopy._files.readers.csv.header import Row, has_data, header_row, usual_width
from onecopy._files.readers.encoding import line_batches
from onecopy.errors import BadFileError

_SAMPLE_ROWS = 200


class Dialect(NamedTuple):
    """How one file's table is laid out."""

    sep: str
    quoting: int
    header_line: int  # 0 if there is none
    header: list[str]  # its cells, as they are in the file
    names: list[str]  # of the columns
    is_spaced: bool = False  # a space follows each delimiter, as in `a, b, c`


def is_blank(cells: list[str]) -> bool:
    return not (cells and cells[0].strip()) and not "".join(cells).strip()


def read_rows(
    file: InputFile, sep: str, quoting: Any, is_spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """For each row, the line on which it starts, and its cells. Plain tuples, for speed."""
    lines = chain.from_iterable(line_batches(file, keep_ends=True))
    reader = csv.reader(lines, delimiter=sep, quoting=quoting, skipinitialspace=is_spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise file.error(
            f"its quotation marks do not pair up ({error}). "
            f"Repair the line, or pass sep= if it is not {sep!r}.",
            line,
        ) from None


def _sample(file: InputFile, sep: str, quoting: int, is_spaced: bool = True) -> list[Row]:
    """The first rows that are not blank, as far as this delimiter can read them."""
    rows = (
        Row(line, cells)
        for line, cells in read_rows(file, sep, quoting, is_spaced and sep != " ")
        if line >= (file.options.header or 0) and not is_blank(cells)
    )
    found: list[Row] = []
    done = file.progress.done
    with suppress(BadFileError):
        found.extend(islice(rows, _SAMPLE_ROWS))
    file.progress.done = done  # a sample is no progress
    return found


def _delimiter(file: InputFile, quoting: int) -> tuple[str, int]:
    """The delimiter, and the line of Excel's `sep=;` hint, or 0 if there is none."""
    start = next((lines[0] for lines in line_batches(file)), "").strip('"')
    if len(start) == len("sep=;") and start.lower().startswith("sep="):
        return file.options.sep or start[-1], 1
    if file.options.sep:
        return file.options.sep, 0
    usual = "\t" if file.format == "tsv" else ","
    scores = {}
    for sep in dict.fromkeys((usual, "\t", ";", ",", "|")):
        rows = _sample(file, sep, quoting)
        width, count = usual_width(rows)
        # A header is split by the delimiter, and not by the commas and bars inside values.
        header = next((cells for _, cells in rows if len(cells) == width), [])
        is_first = bool(rows) and header is rows[0].cells
        is_header = is_first or (bool(rows) and not has_data(header))
        is_regular = all(len(cells) == width for _, cells in rows[-count:])
        if width > 1 and (sep == usual or is_first or (is_header and is_regular)):
            scores[sep] = is_header, count
    return max(scores, key=scores.__getitem__, default=usual), 0


def find_dialect(file: InputFile, quoting: int) -> Dialect | None:
    """The file's dialect, or None if it has no rows."""
    options = file.options
    sep, hint_line = _delimiter(file, quoting)
    if options.names and not options.header:
        return Dialect(sep, quoting, hint_line, [], list(options.names))
    rows = [row for row in _sample(file, sep, quoting) if row.line > hint_line]
    if not rows:
        list(read_rows(file, sep, quoting))  # raises, if an error ended the sample
    if options.header and (not rows or rows[0].line != options.header):
        raise file.error(
            "it is blank, or no row starts there. Pass the header's line as header=.", options.header
        )
    if not rows:
        return None
    unstripped = _sample(file, sep, quoting, is_spaced=False)
    spaced = {row.line for row in unstripped if {cell[:1] for cell in row.cells[1:]} == {" "}}
    # Where the other lines have no space after a comma, one that has is a sentence.
    sentences = spaced if 2 * len(spaced) < len(rows) else set()
    line, header = rows[0] if options.header else header_row(rows, sentences, file)
    if options.names and len(options.names) != len(header):
        raise file.error(f"it has {len(header)} columns, and names= has {len(options.names)}.", line)
    names = list(options.names or (name.strip() for name in header))
    return Dialect(sep, quoting, line, header, names, line in spaced)
