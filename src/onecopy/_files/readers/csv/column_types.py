"""Decides each column's type from what its cells have shown. A "mark" is a decimal mark, "." or ","."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onecopy._files.readers.csv import numbers as flag
from onecopy._files.readers.csv.table import Field, Table
from onecopy.errors import ArgumentError

_MISFIT = {".": flag.NOT_POINT, ",": flag.NOT_COMMA}
_FLOAT = {".": flag.POINT_FLOAT, ",": flag.COMMA_FLOAT}
_HAS = {".": flag.HAS_POINT, ",": flag.HAS_COMMA}


class _LongInteger:
    """Stands for the type of a column whose integers a float would round."""


class _Evidence(NamedTuple):
    """What a file's columns show of its decimal mark."""

    proven: set[str]
    favours_comma: bool


def fields_for(tables: list[Table]) -> list[list[Field]]:
    """Each table's fields, in the order of the first one's columns. A column has one type in them all."""
    columns = [table.columns() for table in tables]
    for table, own in zip(tables, columns, strict=True):
        table.file.check_columns(own, tables[0].file, columns[0])
    asked = _asked(tables[0], columns[0])
    shown = [
        [table.flags[number] for name, number in own.items() if asked.get(name) is not str]
        for table, own in zip(tables, columns, strict=True)
    ]
    # The joined files decide the mark where a file's own columns do not.
    by_sep: dict[str, set[int]] = {}
    for table, flags in zip(tables, shown, strict=True):
        by_sep.setdefault(table.layout.sep, set()).update(flags)
    readings = []
    for table, own, flags in zip(tables, columns, shown, strict=True):
        sep = table.layout.sep
        evidence = _evidence(set(flags) if any(map(_proven_mark, set(flags))) else by_sep[sep], sep)
        readings.append(
            {name: _reading(table, number, evidence, asked.get(name)) for name, number in own.items()}
        )
    types = {name: asked.get(name) or _common_type({own[name][0] for own in readings}) for name in columns[0]}
    return [
        [Field(name, own[name], cls, reading[name][1], name in asked) for name, cls in types.items()]
        for own, reading in zip(columns, readings, strict=True)
    ]


def _asked(table: Table, names: Mapping[str, int]) -> dict[str, type]:
    """The types that dtype= gives, by name."""
    dtype, file = table.file.options.dtype, table.file
    asked: dict[str, Any] = (
        dict(dtype) if isinstance(dtype, Mapping) else dict.fromkeys(names if dtype else (), dtype)
    )
    for name, cls in asked.items():
        if name not in table.names and name not in names and not (name in file.partitions and cls is str):
            raise ArgumentError(f"dtype= names {name!r}, and {file.name} has {list(names)[:20]}.")
        if not any(cls is allowed for allowed in (str, int, float, bool)):
            raise ArgumentError(
                f"{file.name} is read as a list of dicts, so dtype= must be str, int, float or bool, "
                f"or a dict of columns to those, and not {cls!r}."
            )
    return asked


def _fitting_marks(flags: int) -> set[str]:
    return {mark for mark, misfit in _MISFIT.items() if not flags & misfit}


def _proven_mark(flags: int) -> str | None:
    """The mark, if the column has it in its cells and cannot be read with the other."""
    marks = _fitting_marks(flags)
    return mark if len(marks) == 1 and flags & _HAS[mark := marks.pop()] else None


def _evidence(columns: set[int], sep: str) -> _Evidence:
    proven = {mark for flags in columns if (mark := _proven_mark(flags))}
    return _Evidence(
        proven, sep == ";" or any(flags & flag.SURE_COMMA and _proven_mark(flags) for flags in columns)
    )


def _reading(table: Table, column: int, evidence: _Evidence, asked: type | None) -> tuple[type | None, str]:
    """The column's own type, or None if it has no values, and its mark."""
    flags, given = table.flags[column], table.file.options.decimal
    mark = given or ("," if evidence.proven == {","} and evidence.favours_comma else ".")
    if asked is str or flags & flag.WORD or (flags & flag.BOOL and flags & flag.NUMBER):
        return str, mark
    if not flags & flag.NUMBER:
        return bool if flags & flag.BOOL else None, mark
    if flags & _MISFIT[own := given or _mark_of(table, column, evidence)]:
        return str, mark
    if not flags & _FLOAT[own]:
        return _LongInteger if flags & flag.LONG else int, own
    has_identifiers = flags & flag.ODD_EXPONENT and not flags & flag.SURE_FLOAT
    return str if flags & flag.LONG or has_identifiers else float, own


def _mark_of(table: Table, column: int, evidence: _Evidence) -> str:
    flags = table.flags[column]
    may_group = flags & flag.HAS_POINT and (evidence.favours_comma or evidence.proven == {","})
    if not flags & flag.HAS_COMMA and not may_group:
        return "."
    marks = _fitting_marks(flags)
    if len(marks) == 2 and len(evidence.proven) == 1:
        marks = evidence.proven
    # Without semicolons or other evidence, "1,5" is as likely to be two labels.
    if marks == {"."} or (marks == {","} and evidence.favours_comma):
        return next(iter(marks))
    cell, line = table.example(column, flag.HAS_COMMA if flags & flag.HAS_COMMA else flag.HAS_POINT)
    name = table.names[column]
    raise table.file.error(
        f"{cell!r} in the column {name!r} can be read in more than one way. Say which mark starts "
        f'the fraction with decimal="," or ".", or keep it text with dtype={{{name!r}: str}}.',
        line,
    )


def _common_type(types: set[type | None]) -> type:
    """The one type for a column that has these types in the joined files."""
    known = {cls for cls in types if cls is not None}
    if known == {int, float}:
        return float
    known = {int if cls is _LongInteger else cls for cls in known}
    return known.pop() if len(known) == 1 else str


def warn_of_doubts(table: Table, fields: list[Field]) -> None:
    """Name the first column that a stray word made text, and the first that may hold identifiers."""
    guessed = [field for field in fields if not field.is_asked]
    if strays := [field for field in guessed if field.source in table.strays]:
        (cell, line), name = table.example(strays[0].source, flag.WORD | flag.BOOL), strays[0].name
        table.file.warn(
            f"{cell!r} is no number, so all of the column {name!r} is text{_and_more(strays)}. "
            f"Repair the cell, or pass dtype={{{name!r}: str}} if that is right.",
            line,
        )
    watched = flag.BARE_EXPONENT | flag.SURE_FLOAT | flag.WORD | flag.BOOL
    if bare := [field for field in guessed if table.flags[field.source] & watched == flag.BARE_EXPONENT]:
        (cell, line), name = table.example(bare[0].source, flag.BARE_EXPONENT), bare[0].name
        table.file.warn(
            f"{cell!r} may be a number or an identifier. The column {name!r} was read as "
            f"{bare[0].cls.__name__}{_and_more(bare)}. Pass dtype={{{name!r}: float}} or str.",
            line,
        )


def _and_more(fields: list[Field]) -> str:
    return f", as are {len(fields) - 1} more for such cells" if len(fields) > 1 else ""
