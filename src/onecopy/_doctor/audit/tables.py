"""Divides a table of pandas or polars into its columns and its index, without copying any of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onecopy._doctor.audit.contents import Contents, Inspector
from onecopy._format.pytypes.kinds import library_of
from onecopy._share.adapters.registry import adapter_for, take_apart
from onecopy._share.arrays.array_types import holds_objects
from onecopy._share.deep_size.sizer import buffers_of
from onecopy._util.messages import item_step
from onecopy._util.optional import derives_from

_TEXT_OBJECT = 72  # the bytes that a Python string takes beyond its text


class TablePart(NamedTuple):
    """A column, all the columns of numbers, or the index."""

    step: str  # its piece of the path
    contents: Contents
    is_column: bool = False  # of objects
    obstacle: str = ""  # why it stays although its table moves
    is_index: bool = False


def _is_of_polars(value: object) -> bool:
    return any(derives_from(type(value), "polars", name) for name in ("DataFrame", "Series"))


def is_table(value: object) -> bool:
    names = "DataFrame", "Series", "Index"
    return any(derives_from(type(value), "pandas", name) for name in names) or _is_of_polars(value)


def _is_dok_or_lil(value: object) -> bool:
    if adapter_for(type(value)).why_left is None or "scipy" not in map(library_of, type(value).__mro__):
        return False
    from onecopy._share.adapters.scipy import is_of_objects

    return is_of_objects(value)


def is_left_whole(value: object) -> bool:
    """Whether the planner must leave `value` whole. Taking a table apart would copy it."""
    return is_table(value) or library_of(type(value)) == "pyarrow" or _is_dok_or_lil(value)


def why_whole_stays(value: object) -> str:
    """Why share() would not move a value that is left whole here, or ""."""
    if not _is_dok_or_lil(value):
        return ""
    from onecopy._share.adapters.scipy import why_it_stays

    return why_it_stays(value)


def _hash_table_bytes(index: Any) -> int:
    """The size of the hash table that a pandas index builds for lookups.

    It has a key, a position and a flag for each bucket, and fills up to 77%.
    """
    from onecopy._share.adapters.pandas_labels import lookup_of

    if lookup_of(index, None) is not None:
        return 0
    buckets = 1 << int(len(index) / 0.77).bit_length()
    size = 16.2 * buckets
    if getattr(index.dtype, "storage", "") == "pyarrow":  # its strings first become objects
        size += index.nbytes + _TEXT_OBJECT * len(index)
    return int(size)


def _contents_of(values: Any, inspector: Inspector) -> Contents:
    """Inspect the arrays under a Series or an Index."""
    if holds_objects(values.dtype) and values.ndim == getattr(values, "nlevels", 1):
        return inspector.contents_of(np.asarray(values.array))
    if derives_from(type(values), "pandas", "Index"):
        return inspector.contents_of(buffers_of(values))
    is_plain = isinstance(values.dtype, np.dtype)
    return inspector.contents_of(np.asarray(values.array) if is_plain else buffers_of(values.array))


def _index_part(step: str, index: Any, inspector: Inspector) -> TablePart:
    from onecopy._share.adapters.pandas_labels import would_get_lookup

    contents = _contents_of(index, inspector)
    contents.sums.hash_table = _hash_table_bytes(index)
    if contents.sums.hash_table and would_get_lookup(index):
        contents.lookup = 8 * len(index)
    obstacle = "it is an index of Python objects; make it a column" if holds_objects(index.dtype) else ""
    return TablePart(step, contents, obstacle=obstacle, is_index=True)


def _polars_parts(table: Any, inspector: Inspector) -> Iterator[TablePart]:
    is_frame = derives_from(type(table), "polars", "DataFrame")
    for column in table.get_columns() if is_frame else [table]:
        why_left = adapter_for(type(column)).why_left
        obstacle = why_left(column) if why_left and take_apart(column) is None else ""
        step = item_step(column.name) if is_frame and obstacle else ""
        yield TablePart(step, inspector.contents_of(column), obstacle=obstacle)


def table_parts(table: Any, inspector: Inspector) -> Iterator[TablePart]:
    return (_polars_parts if _is_of_polars(table) else _pandas_parts)(table, inspector)


def _pandas_parts(table: Any, inspector: Inspector) -> Iterator[TablePart]:
    index = getattr(table, "index", table)
    is_bare_index = index is table
    if table.ndim == 2:
        columns = [(item_step(name), table.iloc[:, at]) for at, name in enumerate(table.columns)]
    else:
        columns = [] if is_bare_index else [("", table)]
    for step, column in columns:  # those of numbers may lie in one block, so they are merged
        is_of_objects = holds_objects(column.dtype)
        yield TablePart(step if is_of_objects else "", _contents_of(column, inspector), is_of_objects)
    if not derives_from(type(index), "pandas", "RangeIndex"):
        yield _index_part("" if is_bare_index else ".index", index, inspector)
