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

_SAMPLE = 200


class Dialect(NamedTuple):
    sep: str
    quoting: int
    header_line: int  # 0 if there is none
    header: list[str]
    names: list[str]
    is_spaced: bool = False  # a space follows each delimiter, as in `a, b, c`


def is_blank(cells: list[str]) -> bool:
    return not (cells and cells[0].strip()) and not "".join(cells).strip()


def records(file: InputFile, sep: str, quoting: Any, is_spaced: bool = False) -> Iterator[Row]:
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
        row
        for row in records(file, sep, quoting, is_spaced and sep != " ")
        if row[0] >= (file.options.header or 0) and not is_blank(row[1])
    )
    found: list[Row] = []
    done = file.progress.done
    with suppress(BadFileError):
        found.extend(islice(rows, _SAMPLE))
    file.progress.done = done
    return found


def _delimiter(file: InputFile, quoting: int) -> tuple[str, int]:
    """The delimiter, and the line of Excel's `sep=;` hint if there is one."""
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
        is_header = bool(rows) and (header is rows[0][1] or not has_data(header))
        is_regular = all(len(cells) == width for _, cells in rows[-count:])
        if width > 1 and (sep == usual or header is rows[0][1] or (is_header and is_regular)):
            scores[sep] = is_header, count
    return max(scores, key=scores.__getitem__, default=usual), 0


def find_dialect(file: InputFile, quoting: int) -> Dialect | None:
    """None for a file with nothing in it."""
    options = file.options
    sep, hint_line = _delimiter(file, quoting)
    if options.names and not options.header:
        return Dialect(sep, quoting, hint_line, [], list(options.names))
    rows = [row for row in _sample(file, sep, quoting) if row[0] > hint_line]
    if not rows:
        list(records(file, sep, quoting))  # raises, if an error ended the sample
    if options.header and (not rows or rows[0][0] != options.header):
        raise file.error(
            "it is blank, or no row starts there. Pass the header's line as header=.", options.header
        )
    if not rows:
        return None
    spaced = {
        at for at, cells in _sample(file, sep, quoting, False) if {cell[:1] for cell in cells[1:]} == {" "}
    }
    # Where the other lines have no space after a comma, one that has is a sentence.
    sentences = spaced if 2 * len(spaced) < len(rows) else set()
    line, header = rows[0] if options.header else header_row(rows, sentences, file)
    if options.names and len(options.names) != len(header):
        raise file.error(f"it has {len(header)} columns, and names= has {len(options.names)}.", line)
    names = list(options.names or (name.strip() for name in header))
    return Dialect(sep, quoting, line, header, names, line in spaced)
