"""The adapter for pandas. Tables keep their classes, over shared arrays. Large object columns become lazy."""

import sys
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from onecopy._share.adapters import by_pickle
from onecopy._share.adapters.base import Adapter, TakenApart
from onecopy._share.adapters.pandas_column import SharedColumn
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


def _reduce_arrow(obj: Any) -> Any:
    """Reduce an Arrow-backed array to its chunks. pandas' own pickling joins them, which copies them."""
    if issubclass(type(obj), pd.arrays.ArrowExtensionArray):
        return obj.dtype.__from_arrow__, (obj.__arrow_array__(),)
    return NotImplemented


class _Trackers(list[Any]):
    """What tells pandas that other tables have a table's memory, so that a write must copy it first."""

    def __init__(self, table: Any) -> None:
        blocks = table._mgr.blocks  # Probe.PANDAS_REFERENCES
        super().__init__(block.refs for block in blocks if hasattr(block, "refs"))  # pandas 1 has none

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()  # those tables are this process's


def _take_apart(table: Any) -> TakenApart:
    trackers, rebuild = _Trackers(table), _rebuild
    if any(tracker.has_reference() for tracker in trackers):
        rebuild = partial(_rebuild_beside_others, trackers)
    columns = {
        at: SharedColumn(np.asarray(column.array, dtype=object), column.dtype)
        for at, column in _columns(table, holds_objects).items()
    }
    table = _with_columns(table, columns)
    wrapped = _columns(table, lambda dtype: dtype == SharedColumn.dtype).values()
    cells = [column.array.cells for column in wrapped]
    return TakenApart(rebuild, by_pickle.take_apart(table, cells, _reduce_arrow).parts)


def _rebuild(*parts: Any) -> Any:
    table = by_pickle.rebuild(*parts)
    wrapped = _columns(table, lambda dtype: dtype == SharedColumn.dtype)
    plain = {at: column.array.as_it_was() for at, column in wrapped.items() if not column.array.is_lazy}
    return _with_columns(table, plain)


def _rebuild_beside_others(trackers: list[Any], *parts: Any) -> Any:
    """The new table and the others do not know of each other, so each gets a reference that never ends."""
    table = _rebuild(*parts)
    for tracker in (*trackers, *_Trackers(table)):
        tracker.add_index_reference(_Trackers)
    return table


def _has_shared_columns(table: Any) -> bool:
    """Whether a column has onecopy's dtype, which a pickled or edited frame may keep over private cells."""
    return bool(_columns(table, lambda dtype: dtype == SharedColumn.dtype))


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, (pd.DataFrame, pd.Series)):
        return Adapter(
            _take_apart, by_pickle.may_be_shared, has_stand_ins=_has_shared_columns, holds_data=True
        )
    if issubclass(cls, (pd.Index, pd.api.extensions.ExtensionArray)):
        return Adapter(lambda array: by_pickle.take_apart(array, (), _reduce_arrow), by_pickle.may_be_shared)
    return None
