"""The adapter for polars. Columns go out and come back through Arrow's C interface, which copies nothing.

Nothing here may use polars' thread pool, as expressions do. Once a process has started the pool, it hangs
in each forked child.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import polars as pl

from onecopy._format.pytypes.attributes import attributes_of, with_attributes
from onecopy._share.adapters import by_pickle
from onecopy._share.adapters.arrow_stream import ArrowStream
from onecopy._share.adapters.base import Adapter, TakenApart

_FLAT_TYPES = frozenset(
    {
        *("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64"),
        *("Float16", "Float32", "Float64", "Decimal", "Boolean", "String", "Binary", "Null"),
        *("Date", "Time", "Datetime", "Duration"),
    }
)


def _crosses_unchanged(dtype: Any) -> bool:
    """Whether Arrow has this type, and polars takes its buffers back as they are."""
    if isinstance(dtype, (pl.List, pl.Array)):
        return _crosses_unchanged(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return bool(dtype.fields) and all(_crosses_unchanged(field.dtype) for field in dtype.fields)
    return dtype.base_type().__name__ in _FLAT_TYPES


def _columns(table: Any) -> list[pl.Series]:
    return [table] if isinstance(table, pl.Series) else table.get_columns()


def _to_arrow(column: pl.Series) -> Any:
    return import_module("pyarrow").chunked_array(column)


def _from_arrow(name: str, chunks: Any, flags: dict[str, bool]) -> pl.Series:
    column = pl.Series(ArrowStream(chunks)).alias(name)
    if flags["SORTED_ASC"] or flags["SORTED_DESC"]:
        return column.set_sorted(descending=flags["SORTED_DESC"])
    return column


def _reduce_column(obj: Any) -> Any:
    if issubclass(type(obj), pl.Series):
        return _from_arrow, (obj.name, _to_arrow(obj), obj.flags)
    return NotImplemented


def _take_apart(table: Any) -> TakenApart | None:
    columns = _columns(table)
    private = [column for column in columns if not _crosses_unchanged(column.dtype)]
    if len(private) == len(columns):
        return None
    stock = vars(pl.Series() if isinstance(table, pl.Series) else pl.DataFrame())
    added = {name: value for name, value in attributes_of(table).items() if name not in stock}
    whole = type(table), columns, added
    return TakenApart(
        _rebuild, by_pickle.take_apart(whole, [*private, *added.values()], _reduce_column).parts
    )


def _rebuild(*parts: Any) -> Any:
    cls, columns, added = by_pickle.rebuild(*parts)
    is_series = issubclass(cls, pl.Series)
    stock = columns[0] if is_series else pl.DataFrame({column.name: column for column in columns})
    return with_attributes(object.__new__(cls), attributes_of(stock) | added)


def _reduce_record(table: Any) -> tuple[Any, ...]:
    """Its own pickle, after joining the chunks a column at a time. Pickling would use the pool for that."""
    columns = _columns(table)
    if type(table) in (pl.DataFrame, pl.Series) and any(column.n_chunks() > 1 for column in columns):
        joined = {column.name: column.rechunk() for column in columns}
        table = joined[table.name] if type(table) is pl.Series else pl.DataFrame(joined)
    return table.__reduce_ex__(4)  # type: ignore[no-any-return]


def _addresses(table: Any) -> Iterator[int]:
    from onecopy._share.adapters.arrow import addresses_of

    for column in _columns(table):
        if _crosses_unchanged(column.dtype):
            yield from addresses_of(_to_arrow(column))


def _why_left(table: Any) -> str:
    column = _columns(table)[0]
    return (
        f"polars cannot read the {column.dtype.base_type()} column {column.name!r} from shared memory; "
        "cast it to strings, or to integers of up to 64 bits"
    )


def adapter_for(cls: type) -> Adapter | None:
    if not issubclass(cls, (pl.DataFrame, pl.Series)):
        return None
    return Adapter(
        why_left=_why_left,
        reduce_whole=_reduce_record,
        take_apart=_take_apart,
        may_be_shared=by_pickle.may_be_shared,
        addresses=_addresses,
    )
