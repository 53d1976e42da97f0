"""The adapter for pandas. Tables keep their classes, over shared arrays. Large object columns become lazy."""

import sys
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from onecopy._share.adapters import by_pickle, pandas_labels
from onecopy._share.adapters.base import Adapter, TakenApart
from onecopy._share.adapters.pandas_column import SharedColumn, is_shared_dtype
from onecopy._share.arrays.array_types import holds_objects

if "pyarrow" in sys.modules:
    import_module("onecopy._share.adapters.arrow")  # so that Arrow's heap is trimmed too


def _columns(table: Any, wanted: Any) -> dict[int, pd.Series]:
    """The columns whose dtype is `wanted`, by position. A Series counts as one column."""
    if isinstance(table, pd.Series):
        return {0: table} if wanted(table.dtype) else {}
    return {at: table.iloc[:, at] for at, dtype in enumerate(table.dtypes) if wanted(dtype)}


def _with_columns(table: Any, columns: dict[int, Any]) -> Any:
    """A table like this one, with these arrays in place of the columns at those positions."""
    if not columns:
        return table
    series = {at: pd.Series(array, table.index, array.dtype, copy=False) for at, array in columns.items()}
    if isinstance(table, pd.Series):
        return type(table)(series[0], name=table.name, copy=False).__finalize__(table)
    table = table.copy(deep=False)
    for at, column in series.items():
        table.isetitem(at, column)
    return table


def _reduce(memo: dict[int, Any] | None, obj: Any) -> Any:
    """Overrides pandas' pickling of a table's parts. Only share() has a `memo`."""
    cls = type(obj)
    if issubclass(cls, pd.arrays.ArrowExtensionArray):  # pandas would join the chunks, which copies them
        return obj.dtype.__from_arrow__, (obj.__arrow_array__(),)
    if cls is pd.Index and is_shared_dtype(obj.dtype):
        return _index_over, (obj.array, obj.name)
    if cls is pd.Index and (lookup := pandas_labels.lookup_of(obj, memo)) is not None:
        return *obj.__reduce__()[:2], lookup, None, None, pandas_labels.attach
    return NotImplemented


def _restored(column: SharedColumn) -> Any:
    return column if column.is_lazy else column.as_it_was()


def _index_over(column: SharedColumn, name: Any) -> pd.Index:
    labels = _restored(column)
    return pd.Index(labels, labels.dtype, name=name, tupleize_cols=False)


class _Trackers(list[Any]):
    """What tells pandas that other tables have a table's memory, so that a write must copy it first."""

    def __init__(self, table: Any) -> None:
        blocks = table._mgr.blocks  # Probe.PANDAS_REFERENCES
        super().__init__(block.refs for block in blocks if hasattr(block, "refs"))  # pandas 1 has none

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()  # those tables are this process's


def _take_apart(table: Any, memo: dict[int, Any] | None = None) -> TakenApart:
    trackers, rebuild = _Trackers(table), _rebuild
    if any(tracker.has_reference() for tracker in trackers):
        rebuild = partial(_rebuild_beside_others, trackers)
    columns = {
        at: SharedColumn(np.asarray(column.array, dtype=object), column.dtype)
        for at, column in _columns(table, holds_objects).items()
    }
    table = _with_columns(table, columns)
    wrapped = _columns(table, is_shared_dtype).values()
    cells = [column.array.cells for column in wrapped]
    return TakenApart(rebuild, by_pickle.take_apart(table, cells, partial(_reduce, memo)).parts)


def _rebuild(*parts: Any) -> Any:
    table = by_pickle.rebuild(*parts)
    wrapped = _columns(table, is_shared_dtype)
    plain = {at: column.array.as_it_was() for at, column in wrapped.items() if not column.array.is_lazy}
    return _with_columns(table, plain)


def _rebuild_beside_others(trackers: list[Any], *parts: Any) -> Any:
    """The new table and the others do not know of each other, so each gets a reference that never ends."""
    table = _rebuild(*parts)
    for tracker in (*trackers, *_Trackers(table)):
        tracker.add_index_reference(_Trackers)
    return table


def _take_array_apart(array: Any, memo: dict[int, Any] | None = None) -> TakenApart:
    """Split an index or an extension array."""
    return TakenApart(_rebuild_array, by_pickle.take_apart(array, (), partial(_reduce, memo)).parts)


def _rebuild_array(*parts: Any) -> Any:
    array = by_pickle.rebuild(*parts)
    return _restored(array) if type(array) is SharedColumn else array


def _has_stand_ins(obj: Any) -> bool:
    """Whether onecopy's dtype is anywhere in it. pandas keeps that over the private cells that it derives."""
    if isinstance(obj, pd.MultiIndex):
        return any(map(_has_stand_ins, obj.levels))
    dtypes = list(obj.dtypes) if isinstance(obj, pd.DataFrame) else [obj.dtype]
    indexes = [dtype.categories for dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)]
    if isinstance(obj, (pd.DataFrame, pd.Series)):
        indexes += obj.axes
    return any(map(is_shared_dtype, dtypes)) or any(map(_has_stand_ins, indexes))


def adapter_for(cls: type) -> Adapter | None:
    common = Adapter(may_be_shared=by_pickle.may_be_shared, has_stand_ins=_has_stand_ins)
    if issubclass(cls, (pd.DataFrame, pd.Series)):
        return common._replace(take_apart=_take_apart, take_apart_to_move=_take_apart, holds_data=True)
    if issubclass(cls, (pd.Index, pd.api.extensions.ExtensionArray)):
        return common._replace(take_apart=_take_array_apart, take_apart_to_move=_take_array_apart)
    return None
