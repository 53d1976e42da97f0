"""Finds a table's delimiter and its header from its first rows. docs/loading.md states the rules."""

import re
from collections import Counter
from typing import NamedTuple

from onecopy._files.readers.csv.numbers import BOOL, CODE, FILLED, NUMBER, WORD, cell_flags
from onecopy._files.readers.csv.rows import Splitter
from onecopy._files.text import Text

SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS, _SAMPLE_COLUMNS, _MOST_TITLES = 200, 256, 30
_HINT = re.compile(rb'"?sep=([^\r\n])"?(?:\r\n?|\n|$)', re.IGNORECASE)  # Excel's first line
_LINE_END = re.compile(rb"\r\n?|\n")
_TRAITS = [re.compile(trait) for trait in (rb"\d", rb" ", rb"^[A-Z]", rb"[./:]", rb"[\x80-\xff]")]
_NUMERAL, _EXTENSION = re.compile(rb"\d+"), re.compile(rb"(?<=\w\.)[A-Za-z]\w{1,3}$")
_MAY_BE_A_ROW = (
    "it was taken for the header, but looks like the rows below it. If the file has no header, "
    "pass names=[...], or that row is lost. Otherwise pass header={line}."
)
_MAY_BE_NO_TITLE = (
    "it was taken for the header, and the line above for a title. If that line heads one column, pass a "
    "sep= that the text does not have. Otherwise pass header={line}."
)


class Doubt(NamedTuple):
    """A warning about the line at this offset, whose number stands for `{line}`."""

    cause: str
    offset: int


class Layout(NamedTuple):
    """How one file's table is laid out."""

    sep: str
    is_spaced: bool  # a space follows each delimiter, as in `a, b, c`
    header: list[bytes]  # its cells without their spaces, if there is one
    header_offset: int
    doubts: list[Doubt]


class _Row(NamedTuple):
    start: int  # its index in the window
    width: int
    cells: list[bytes]  # the first ones
    is_spaced: bool
    follows_blank: bool


def is_rarely_quoted(sep: str) -> bool:
    """Whether most programs that write this delimiter write quotation marks as they are."""
    return sep in ("\t", "|") or len(sep) > 1


def splitter_for(sep: str, quote: str | None, is_spaced: bool) -> Splitter:
    return Splitter(sep.encode(), (quote or "").encode(), is_spaced and not sep.startswith(" "))


def skip_preamble(text: Text) -> str | None:
    """Move to the line of header=, or past a first line that names the delimiter. Returns any given."""
    text.fill(SAMPLE_BYTES)
    options, hint = text.file.options, _HINT.match(text.data)
    if hint and not options.header:
        text.at = hint.end()
    for _ in range((options.header or 1) - 1):
        if not (stop := text.find_line_end()) or not (found := _LINE_END.search(text.data, text.at, stop)):
            text.at = len(text.data)
            break
        text.at = found.end()
    return options.sep or (hint[1].decode("latin-1") if hint else None)


def find_delimiter(text: Text, stop: int, quote: str | None, doubts: list[Doubt]) -> str:
    """The one that splits the most rows alike. It must split the header too, unlike commas in values."""
    usual, scores = "\t" if text.file.format == "tsv" else ",", {}
    for sep in dict.fromkeys((usual, "\t", ";", ",", "|")):
        rows = _sample(text, stop, sep, quote) if text.data.find(sep.encode(), text.at) >= 0 else []
        width, count = _usual_width(rows)
        if width > 1:
            first = next(row for row in rows if row.width == width)
            is_header = first is rows[0] or not _has_digits(first.cells)
            is_regular = all(row.width == width for row in rows[-count:])
            if sep == usual or first is rows[0] or (is_header and is_regular):
                scores[sep] = is_header, count
    best, *rivals = [sep for sep in scores if scores[sep] == max(scores.values())] or [usual]
    if rivals and best != "\t":
        cause = f"it was split at {best!r}, and {rivals[0]!r} splits its rows as well. Pass the right sep=."
        doubts.append(Doubt(cause, text.offset))
    return best


def find_header(text: Text, stop: int, sep: str, quote: str | None) -> Layout | None:
    """Move past the header. None if no row before the index `stop` is whole and has more than spaces."""
    rows, is_given = _sample(text, stop, sep, quote), bool(text.file.options.header)
    if not rows or (is_given and rows[0].start != text.at):
        return None
    base = text.offset - text.at
    header, *below = rows if is_given else _without_titles(rows, text, base)
    if not (found := splitter_for(sep, quote, True).row_at(text.data, header.start, stop, header.width)):
        return None
    cells, _, _, text.at = found
    causes = []
    if not is_given and _looks_like(header, [row for row in below if row.cells != header.cells]):
        causes = [_MAY_BE_A_ROW]
    elif header is not rows[0] and not header.follows_blank and not _heads_numbers([header, *below]):
        causes = [_MAY_BE_NO_TITLE] if rows[0].width == 1 else []
    offset = base + header.start
    return Layout(sep, header.is_spaced, cells, offset, [Doubt(cause, offset) for cause in causes])


def _sample(text: Text, stop: int, sep: str, quote: str | None) -> list[_Row]:
    """The first rows that are not blank, as far as this delimiter can read them."""
    splitter, rows, start, follows_blank = splitter_for(sep, quote, True), list[_Row](), text.at, False
    while start < stop and len(rows) < _SAMPLE_ROWS:
        if not (found := splitter.row_at(text.data, start, stop, _SAMPLE_COLUMNS)):
            return _sample(text, stop, sep, None) if not rows and is_rarely_quoted(sep) else rows
        cells, width, is_spaced, end = found
        if is_filled := any(map(cell_flags, cells)):
            rows.append(_Row(start, width, cells, is_spaced, follows_blank))
        start, follows_blank = end, not is_filled
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The most common number of cells, the larger on a tie, and how many rows have it."""
    counts = Counter(row.width for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _without_titles(rows: list[_Row], text: Text, base: int) -> list[_Row]:
    """The rows from the header on. Raises if it is not clear which that is."""
    width, _ = _usual_width(rows)
    has_prose = 2 * sum(row.is_spaced for row in rows) < len(rows)  # then `a, b` is a sentence
    at = 0
    while at < min(len(rows) - 1, _MOST_TITLES) and _is_title(rows[at:], width, at > 0, has_prose):
        at += 1
    above, header, below = rows[at - 1], rows[at], rows[at + 1 :]
    may_be_above = at and not header.follows_blank and above.width != width and not _heads_numbers(rows[at:])
    if may_be_above and not (has_prose and above.is_spaced) and (above.width > 1 or above.cells[0].islower()):
        raise text.error(
            f"it has {above.width} fields and the next has {width}, so either may be the header. "
            "Pass the header's line as header=, and sep= if the delimiter is wrong.",
            base + above.start,
        )
    over_numbers = _over_numbers(header, below)
    if over_numbers and all(map(_is_digits, over_numbers)) and not _are_labels(header.cells):
        line = text.locate(base + header.start).line
        raise text.file.error(
            "it should be the header, but it has numbers where the rows do. "
            f"Pass header={line} if it is the header, or names=[...] if the file has none.",
            line,
        )
    if len(below) > 1 and not over_numbers and _heads_numbers(below) and not _numeric_columns(below):
        raise text.error(
            "both it and the next row could be the header. Pass the header's line as header=.",
            base + header.start,
        )
    return rows[at:]


def _is_title(rows: list[_Row], width: int, follows_title: bool, has_prose: bool) -> bool:
    """Whether the first of these rows is a title or a note above a table of `width` columns."""
    row, below = rows[0], rows[1:]
    used = _used_width(row)
    if row.width < width:  # unless it only lacks the delimiter that ends the other lines
        return row.width == 1 or width > _SAMPLE_COLUMNS or max(map(_used_width, below)) > row.width
    is_padded = used < min(width, 3) and bool(cell_flags(row.cells[0]))  # as a spreadsheet saves a title
    if is_padded and width > 2 and (used == 1 or follows_title):
        return max(map(_used_width, below)) > 2
    is_note = (has_prose and row.is_spaced) or (is_padded and used == 1)
    if is_note and below[0].follows_blank and not _has_digits(below[0].cells):
        return True
    return (is_note or is_padded or used > width) and _heads_numbers(below)


def _used_width(row: _Row) -> int:
    return max((number + 1 for number, cell in enumerate(row.cells) if cell_flags(cell)), default=0)


def _is_digits(cell: bytes) -> bool:
    return bool(cell_flags(cell) & (NUMBER | CODE))


def _has_digits(cells: list[bytes]) -> bool:
    return any(map(_is_digits, cells))


def _is_present(cell: bytes) -> bool:
    return cell_flags(cell) > FILLED


def _columns(rows: list[_Row]) -> list[tuple[bytes, ...]]:
    width, _ = _usual_width(rows)
    return list(zip(*(row.cells for row in rows if row.width == width), strict=True))


def _is_numeric(column: tuple[bytes, ...]) -> bool:
    present = [flags for flags in set(map(cell_flags, column)) if flags > FILLED]
    return bool(present) and all(flags & (NUMBER | CODE) for flags in present)


def _numeric_columns(rows: list[_Row]) -> list[int]:
    return [number for number, column in enumerate(_columns(rows)) if _is_numeric(column)]


def _over_numbers(row: _Row, below: list[_Row]) -> list[bytes]:
    """The row's cells that are above columns of numbers."""
    return [row.cells[i] for i in _numeric_columns(below) if i < len(row.cells) and _is_present(row.cells[i])]


def _heads_numbers(rows: list[_Row]) -> bool:
    """Whether the first row has words above the columns of numbers, as a header does."""
    above = _over_numbers(rows[0], rows[1:])
    return bool(above) and not _has_digits(above)


def _are_labels(header: list[bytes]) -> bool:
    """Whether the header's numbers are labels for columns: pandas' 0, 1, 2, or a run of years."""
    numbers = [cell.strip() for cell in header if _is_digits(cell)]
    if len(numbers) < 2 or not all(cell.isdigit() and len(cell) < 5 for cell in numbers):
        return False
    first = int(numbers[0])
    is_likely = 1800 < first < 2200 or (
        first == 0 and len(numbers) == sum(map(bool, map(cell_flags, header)))
    )
    return is_likely and numbers == [b"%d" % (first + i) for i in range(len(numbers))]


def _looks_like(header: _Row, below: list[_Row]) -> bool:
    """Whether the header may be a row: it reads as one somewhere, or stands out nowhere."""
    pairs = list(zip(header.cells, _columns(below), strict=False))
    if not below or _over_numbers(header, below):  # `0,1` also starts lists of edges
        return bool(below) and all(cell.isdigit() for cell in (*header.cells, *below[0].cells))
    return any(_reads_as_a_value(*pair) for pair in pairs) or not any(_stands_out(*pair) for pair in pairs)


def _reads_as_a_value(cell: bytes, column: tuple[bytes, ...]) -> bool:
    """Whether it is a sentence, a URL, or like a cell below it in its extension or all but its digits."""

    def pattern(text: bytes) -> bytes:
        return found[0] if (found := _EXTENSION.search(text[-6:])) else _NUMERAL.sub(b"0", text[:200])

    return bool(cell) and (cell.count(b" ") > 4 or b"://" in cell or pattern(cell) in map(pattern, column))


def _stands_out(cell: bytes, column: tuple[bytes, ...]) -> bool:
    """Whether a name differs from its column's few values, or from all its cells in length or form."""

    def form(text: bytes) -> tuple[int, ...]:
        return cell_flags(text) & (WORD | BOOL), *(bool(trait.search(text[:100])) for trait in _TRAITS)

    if 8 * len(set(column)) <= len(column) or 2 * len(cell) < min(map(len, column)):
        return True
    return form(cell) not in map(form, column)
