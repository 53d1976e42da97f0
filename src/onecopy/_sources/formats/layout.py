"""Finds a table's delimiter and its header."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from onecopy._errors import BadFileError
from onecopy._sources.files import InputFile
from onecopy._sources.formats.columns import is_missing, is_number
from onecopy._sources.formats.decoding import line_batches

_Row = tuple[int, list[str]]  # the line on which it starts, and its cells
_SAMPLE = 200
_MOST_TITLE_ROWS = 30


class Layout(NamedTuple):
    sep: str
    quoting: int
    header_line: int  # 0 if there is none
    header: list[str]
    names: list[str]
    is_spaced: bool = False  # a space follows each delimiter, as in `a, b, c`


def is_blank(cells: list[str]) -> bool:
    return not (cells and cells[0].strip()) and not "".join(cells).strip()


def records(file: InputFile, sep: str, quoting: Any, is_spaced: bool = False) -> Iterator[_Row]:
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


def _sample(file: InputFile, sep: str, quoting: int, is_spaced: bool = True) -> list[_Row]:
    """The first rows that are not blank, as far as this delimiter can read them."""
    rows = (
        row
        for row in records(file, sep, quoting, is_spaced and sep != " ")
        if row[0] >= (file.options.header or 0) and not is_blank(row[1])
    )
    found: list[_Row] = []
    done = file.progress.done
    with suppress(BadFileError):
        found.extend(islice(rows, _SAMPLE))
    file.progress.done = done
    return found


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The most common number of cells, the larger on a tie, and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts.items(), key=lambda entry: (entry[1], entry[0]), default=(0, 0))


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
        width, count = _usual_width(rows)
        # A header is split by the delimiter, and not by the commas and bars inside values.
        header = next((cells for _, cells in rows if len(cells) == width), [])
        is_header = bool(rows) and (header is rows[0][1] or not _has_data(header))
        if width > 1 and (is_header or sep == usual):
            scores[sep] = is_header, count
    return max(scores, key=scores.__getitem__, default=usual), 0


def _has_data(cells: list[str]) -> bool:
    return any(map(is_number, cells))


def find_layout(file: InputFile, quoting: int) -> Layout | None:
    """None for a file with nothing in it."""
    options = file.options
    sep, hint_line = _delimiter(file, quoting)
    if options.names and not options.header:
        return Layout(sep, quoting, hint_line, [], list(options.names))
    rows = [row for row in _sample(file, sep, quoting) if row[0] > hint_line]
    if not rows:
        list(records(file, sep, quoting))  # raises, if an error ended the sample
    if options.header and (not rows or rows[0][0] != options.header):
        raise file.error(
            "it is blank, or no row starts there. Pass the header's line as header=.", options.header
        )
    if not rows:
        return None
    line, header = rows[0] if options.header else _header_row(rows, file)
    if options.names and len(options.names) != len(header):
        raise file.error(f"it has {len(header)} columns, and names= has {len(options.names)}.", line)
    as_written = next((cells for at, cells in _sample(file, sep, quoting, False) if at == line), [])
    is_spaced = len(as_written) > 1 and all(name.startswith(" ") for name in as_written[1:])
    names = list(options.names or (name.strip() for name in header))
    return Layout(sep, quoting, line, header, names, is_spaced)


def _header_row(rows: list[_Row], file: InputFile) -> _Row:
    width = _usual_width(rows)[0]
    at = 0
    while at < min(len(rows) - 1, _MOST_TITLE_ROWS) and _is_title(rows[at:], width):
        at += 1
    line, header = rows[at]
    settle = f"Pass header={line} if it is the header, or names=[...] if the file has none."
    if (
        at
        and 1 < len(rows[at - 1][1]) != width
        and rows[at - 1][0] == line - 1
        and not _fits_types(rows[at:])
    ):
        raise file.error(
            f"it has {len(rows[at - 1][1])} fields and the next has {width}, so either may be the header. "
            "Pass the header's line as header=, or repair the line.",
            line - 1,
        )
    numeric = _numeric_columns(rows[at + 1 :])
    if numeric and all(is_number(header[i]) for i in numeric if i < len(header)) and not _are_labels(header):
        raise file.error(f"it should be the header, but it has numbers where the rows do. {settle}", line)
    if len(rows) > at + 2 and not numeric and width > 1 and _fits_types(rows[at + 1 :], everywhere=True):
        raise file.error(
            f"both it and line {rows[at + 1][0]} could be the header. Pass the header's line as header=.",
            line,
        )
    return line, header


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_title(rows: list[_Row], width: int) -> bool:
    """Whether the first row is no part of the table below it."""
    (line, cells), (next_line, _) = rows[:2]
    if len(cells) < width:  # unless it only lacks the delimiter that ends the other lines
        return len(cells) == 1 or any(_filled(later[len(cells) :]) for _, later in rows[1:])
    if _filled(cells[width:]) or next_line > line + 1:
        return _fits_types(rows[1:]) or _is_padded_title(rows, width)
    return _is_padded_title(rows, width)


def _is_padded_title(rows: list[_Row], width: int) -> bool:
    """A spreadsheet gives its title as many cells as the table has. A fuller row of words follows."""
    cells = rows[0][1]
    if not cells[0].strip() or _filled(cells[2:]) or _filled(cells) == width:
        return False
    fuller = (later for _, later in rows[1:] if _filled(later) > _filled(cells))
    table_start = next((later for later in fuller if _filled(later[2:]) or width == 2), None)
    return table_start is not None and not _has_data(table_start)


def _numeric_columns(rows: list[_Row]) -> list[int]:
    width = _usual_width(rows)[0]
    whole = [cells for _, cells in rows if len(cells) == width]
    present = ([cell for cell in column if not is_missing(cell)] for column in zip(*whole, strict=True))
    return [number for number, cells in enumerate(present) if cells and all(map(is_number, cells))]


def _fits_types(rows: list[_Row], everywhere: bool = False) -> bool:
    """Whether the first row has words above columns of numbers, as a header does."""
    numeric = _numeric_columns(rows[1:])
    cells = rows[0][1]
    has_words = [i < len(cells) and not is_number(cells[i]) and not is_missing(cells[i]) for i in numeric]
    return bool(numeric) and (all(has_words) if everywhere else any(has_words))


def _are_labels(header: list[str]) -> bool:
    """Such as pandas' 0, 1, 2, or a run of years."""
    numbers = [cell.strip() for cell in header if is_number(cell)]
    if len(numbers) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in numbers):
        return False
    first = int(numbers[0])
    return (first == 0 or first > 1000) and numbers == [str(first + i) for i in range(len(numbers))]
