"""Tells a table's header from a title above it and from data. Without good evidence it is the first row."""

from collections import Counter
from typing import NamedTuple

from onecopy._files.input_file import InputFile
from onecopy._files.readers.csv.column_types import is_digits, is_missing

_MOST_TITLE_ROWS = 30


class Row(NamedTuple):
    """One of the rows that are sampled from the start of a table."""

    line: int  # on which it starts
    cells: list[str]


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """The most common number of cells, the larger on a tie, and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width]


def has_data(cells: list[str]) -> bool:
    return any(map(is_digits, cells))


def header_row(rows: list[Row], sentences: set[int], file: InputFile) -> Row:
    """The header among `rows`, the first that are not blank. `sentences` are the lines that read as prose."""
    width, _ = usual_width(rows)
    at = 0
    while at < min(len(rows) - 1, _MOST_TITLE_ROWS) and _is_title(rows[at:], width, at > 0, sentences):
        at += 1
    line, header = rows[at]
    if at and rows[at - 1].line == line - 1 and not _is_above_numbers(rows[at:]):
        above = rows[at - 1].cells
        if len(above) != width and line - 1 not in sentences and (len(above) > 1 or above[0].islower()):
            raise file.error(
                f"it has {len(above)} fields and the next has {width}, so either may be the header. "
                "Pass the header's line as header=, and sep= if the delimiter is wrong.",
                line - 1,
            )
    numeric = _numeric_columns(rows[at + 1 :])
    over_numbers = [header[i] for i in numeric if i < len(header) and not is_missing(header[i])]
    if over_numbers and all(map(is_digits, over_numbers)) and not _are_labels(header):
        raise file.error(
            "it should be the header, but it has numbers where the rows do. "
            f"Pass header={line} if it is the header, or names=[...] if the file has none.",
            line,
        )
    if len(rows) > at + 2 and not numeric and _is_above_numbers(rows[at + 1 :]):
        raise file.error(
            f"both it and line {rows[at + 1].line} could be the header. Pass the header's line as header=.",
            line,
        )
    return rows[at]


def _filled_count(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_title(rows: list[Row], width: int, follows_title: bool, sentences: set[int]) -> bool:
    """Whether the first of these rows is a title or a note above a table of `width` columns."""
    (line, cells), (next_line, next_cells) = rows[:2]
    is_set_apart = next_line > line + 1
    if len(cells) < width:  # unless it only lacks the delimiter that ends the other lines
        return len(cells) == 1 or any(_filled_count(later[len(cells) :]) for _, later in rows[1:])
    if line in sentences and not has_data(next_cells) and (is_set_apart or _is_above_numbers(rows[1:])):
        return True
    if _filled_count(cells[width:]):
        return _is_above_numbers(rows[1:])
    # A spreadsheet pads its title to the table's width.
    if not cells[0].strip() or _filled_count(cells) == width or _filled_count(cells[2:]):
        return False
    if width > 2 and (_filled_count(cells) == 1 or follows_title):
        return any(_filled_count(later[2:]) for _, later in rows[1:])
    return _is_above_numbers(rows[1:]) or (
        is_set_apart and _filled_count(cells) == 1 and not has_data(next_cells)
    )


def _numeric_columns(rows: list[Row]) -> list[int]:
    width, _ = usual_width(rows)
    whole = [cells for _, cells in rows if len(cells) == width]
    present = ([cell for cell in column if not is_missing(cell)] for column in zip(*whole, strict=True))
    return [number for number, cells in enumerate(present) if cells and all(map(is_digits, cells))]


def _is_above_numbers(rows: list[Row]) -> bool:
    """Whether the first row has words above the columns of numbers, as a header does."""
    cells = rows[0].cells
    above = [cells[i] for i in _numeric_columns(rows[1:]) if i < len(cells) and not is_missing(cells[i])]
    return bool(above) and not has_data(above)


def _are_labels(header: list[str]) -> bool:
    """Whether the header's numbers are labels for columns: pandas' 0, 1, 2, or a run of years."""
    numbers = [cell.strip() for cell in header if is_digits(cell)]
    if len(numbers) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in numbers):
        return False
    first = int(numbers[0])
    is_likely = 1800 < first < 2200 or (first == 0 and len(numbers) == _filled_count(header))
    return is_likely and numbers == [str(first + i) for i in range(len(numbers))]
