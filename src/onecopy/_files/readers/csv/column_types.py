"""Decides a column's type from all its cells, and converts them.

A column is numeric only if nothing is lost by that: `007` and `+4930123` stay text. A "mark" is a decimal
mark, "." or ",".
"""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._util.messages import stack_level
from onecopy.errors import ReadingWarning

_MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"})
_BOOLS = {
    spell(word): word == "true" for word in ("true", "false") for spell in (str.lower, str.upper, str.title)
}
_THOUSANDS_SEPARATORS = "\u00a0\u202f'\u2019"  # besides "," and "."
_INTEGER = re.compile(r"[-\u2212]?(?:0|[1-9][0-9]{0,4000})")
_CODE = re.compile(r"\+?[0-9][0-9,.]*")  # such as 007, or a list of labels
_SURE_COMMA = re.compile(r"-[0-9]+,[0-9]{1,2}$|[0-9]+,0[0-9]$|[0-9.]+\.[0-9]{3},")
_EXPONENT = r"(?:[eE](?:-[0-9]{1,3}|\+?(?:[012]?[0-9]{1,2}|30[0-8])))"  # 12E345 is an identifier
_TOO_LONG_FOR_FLOAT = re.compile(r"-?[0-9]{16,}")


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    """Matches a number that has `mark` before its fraction, and may have `group` between thousands."""
    separator = f"[{group}{_THOUSANDS_SEPARATORS}]"
    whole = rf"(?:0|[1-9][0-9]{{0,4000}}|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)"
    fraction = rf"(?:{whole}[{mark}][0-9]*|[{mark}][0-9]+)" if mark == "." else rf"{whole},[0-9]+"
    return re.compile(rf"(?:[-+\u2212]?{fraction}|[-\u2212]?{whole}){_EXPONENT}?|[-+]?(?i:nan|inf|infinity)")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON_SYNTAX = {
    ".": str.maketrans("\u2212", "-", "," + _THOUSANDS_SEPARATORS),
    ",": str.maketrans("\u2212,", "-.", "." + _THOUSANDS_SEPARATORS),
}


def is_missing(cell: str) -> bool:
    return cell.strip() in _MISSING


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER.values())


def is_digits(cell: str) -> bool:
    """Whether the cell is a number, or a code that looks like one."""
    return is_number(cell) or bool(_CODE.fullmatch(cell.strip()))


def _misfits(values: Iterable[str], mark: str) -> set[str]:
    """The values that are not numbers with this decimal mark."""
    return set(filterfalse(_NUMBER[mark].fullmatch, values))


class _LongInteger:
    """Stands for the type of a column whose integers a float would round."""


class ColumnProfile:
    """What the cells of one file's column have shown so far about its type and its decimal mark."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_empty = True
        self.mark = "."
        self.shows_decimal_comma = False
        self._stray: tuple[str, int] | None = None  # a word that turns numbers into text, and its line
        self._has_values = self._is_text = self._has_long_integer = False
        self._is_bool = True
        self._fits = {".": True, ",": True}  # whether every cell is a number with this decimal mark
        self._has_fraction = {".": False, ",": False}
        self._examples: dict[str, tuple[str, int]] = {}  # the first cell with each mark, and its line

    def add_cells(self, cells: Sequence[str], lines: list[int]) -> None:
        """Take account of the next cells, which lie on these lines."""
        if self._is_text:
            return
        stripped = list(map(str.strip, cells))
        self.is_empty = self.is_empty and not any(stripped)
        values = set(stripped) - _MISSING
        self._has_values |= bool(values)
        self._is_bool = self._is_bool and values <= _BOOLS.keys()
        if self._is_bool:
            if values:
                self._fits = dict.fromkeys(self._fits, False)
            return
        non_integers = list(filterfalse(_INTEGER.fullmatch, values))
        self._has_long_integer |= any(map(_TOO_LONG_FOR_FLOAT.fullmatch, values))
        # Once a mark is ruled out, it matters only for what the other cannot read.
        first, second = (".", ",") if self._fits["."] else (",", ".")
        misfits = {first: _misfits(non_integers, first)}
        misfits[second] = _misfits(non_integers if self._fits[second] else misfits[first], second)
        if words := misfits["."] & misfits[","]:
            self._is_text = True
            strays = [(cell, line) for cell, line in zip(stripped, lines, strict=True) if cell in words]
            if 3 * len(strays) <= len(cells) and not any(_CODE.fullmatch(cell) for cell, _ in strays):
                self._stray = strays[0]
            return
        self.shows_decimal_comma = self.shows_decimal_comma or any(map(_SURE_COMMA.match, non_integers))
        if not non_integers:
            return
        for mark in _NUMBER:
            self._fits[mark] &= not misfits[mark]
            self._has_fraction[mark] = self._has_fraction[mark] or not all(
                _INTEGER.fullmatch(value.translate(_TO_PYTHON_SYNTAX[mark])) for value in non_integers
            )
            if mark not in self._examples and any(mark in value for value in non_integers):
                self._examples[mark] = next(
                    (cell, line) for cell, line in zip(stripped, lines, strict=True) if mark in cell
                )

    def proven_mark(self) -> str | None:
        """The decimal mark, if the column has one in its cells and cannot be read with the other."""
        marks = [mark for mark, fits in self._fits.items() if fits and not self._is_text]
        return marks[0] if len(marks) == 1 and marks[0] in self._examples else None

    def decide_type(self, proven: set[str], favours_comma: bool, file: InputFile) -> type | None:
        """The column's type, or None if it has no values. `proven` has the marks that the columns show."""
        if not self._has_values:
            return None
        if self._stray is not None:
            cell, line = self._stray
            warnings.warn(
                f"{file.name}, line {line}: {cell[:60]!r} is no number, so all of the column {self.name!r} "
                f"is text. Repair the cell, or pass dtype={{{self.name!r}: str}} if that is right.",
                ReadingWarning,
                stack_level(),
            )
        if self._is_bool or self._is_text:
            return bool if self._is_bool else str
        mark = file.options.decimal or self._guess_mark(proven, favours_comma, file)
        if not self._fits[mark]:
            return str
        self.mark = mark
        if self._has_fraction[mark]:
            return str if self._has_long_integer else float
        return _LongInteger if self._has_long_integer else int

    def _guess_mark(self, proven: set[str], favours_comma: bool, file: InputFile) -> str:
        has_only_points = "," not in self._examples
        if has_only_points and (not self._examples or (not favours_comma and proven != {","})):
            return "."
        marks = {mark for mark, fits in self._fits.items() if fits}
        if len(marks) == 2 and len(proven) == 1:
            marks = proven
        # Without semicolons or other evidence, "1,5" is as likely to be two labels.
        is_certain = marks == {"."} or (marks == {","} and favours_comma)
        if is_certain or not self._examples:
            return next(iter(marks), ".")
        cell, line = self._examples.get(",") or self._examples["."]
        raise file.error(
            f"{cell!r} in the column {self.name!r} can be read in more than one way. Say which mark starts "
            f'the fraction with decimal="," or ".", or keep it text with dtype={{{self.name!r}: str}}.',
            line,
        )

    def convert(self, cells: Sequence[str], cls: type, lines: list[int], file: InputFile) -> Sequence[Any]:
        if cls is str:
            return cells
        if cls is not bool and self.mark == ".":
            with suppress(ValueError):
                return list(map(cls, cells))
        if cls is not bool and self._fits[self.mark] and not self._is_text:
            translation = _TO_PYTHON_SYNTAX[self.mark]
            with suppress(ValueError):
                return [None if cell in _MISSING else cls(cell.translate(translation)) for cell in cells]
        values: list[Any] = []
        for cell, line in zip(map(str.strip, cells), lines, strict=True):
            try:
                if cell in _MISSING:
                    values.append(None)
                elif cls is bool:
                    values.append({**_BOOLS, "0": False, "1": True}[cell])
                elif is_number(cell) and not _NUMBER[self.mark].fullmatch(cell):
                    raise ValueError
                else:
                    values.append(
                        cls(cell.translate(_TO_PYTHON_SYNTAX[self.mark]) if is_number(cell) else cell)
                    )
            except (KeyError, ValueError):
                raise file.error(
                    f"{cell[:60]!r} in the column {self.name!r} is no {cls.__name__}. "
                    "Change dtype= or decimal=.",
                    line,
                ) from None
        return values


def types_in(
    columns: list[ColumnProfile],
    neighbours: list[ColumnProfile],
    sep: str,
    asked: Mapping[str, type],
    file: InputFile,
) -> dict[str, type | None]:
    """The type of each of a file's columns, by name. `asked` has the types that dtype= gave.

    `neighbours` are the columns of all the joined files. They decide the decimal mark where this file's own
    columns do not.
    """
    evidence = columns if any(column.proven_mark() for column in columns) else neighbours
    proven = {
        mark for column in evidence if asked.get(column.name) is not str and (mark := column.proven_mark())
    }
    favours_comma = sep == ";" or any(
        column.shows_decimal_comma and column.proven_mark() for column in evidence
    )
    types = {}
    for column in columns:
        column.mark = file.options.decimal or ("," if proven == {","} and favours_comma else ".")
        types[column.name] = (
            str if asked.get(column.name) is str else column.decide_type(proven, favours_comma, file)
        )
    return types


def common_type(types: set[type | None]) -> type:
    """The one type for a column that has these types in the joined files."""
    known = {cls for cls in types if cls is not None}
    if known == {int, float}:
        return float
    known = {int if cls is _LongInteger else cls for cls in known}
    return known.pop() if len(known) == 1 else str
