"""The pandas extension array for a column of objects in shared memory."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take
from pandas.api.indexers import check_array_indexer

from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.pytypes.rebuilders import filled_array
from onecopy._hooks import Patch, patch
from onecopy._util.public_names import public_in

_OBJECT = np.dtype(object)


@public_in("onecopy.types")
class SharedObjectDtype(ExtensionDtype):  # type: ignore[misc]
    """The dtype of a `SharedColumn`. pandas treats it much like `object`.

    All instances are equal, but each knows its own column, and the dtype that the column had.
    """

    name = "shared[object]"
    type = np.object_  # so that select_dtypes and get_dummies count it among the object columns
    kind = "O"
    na_value = np.nan
    was: Any = _OBJECT
    _column: "weakref.ref[SharedColumn] | None" = None

    @classmethod
    def of(cls, column: "SharedColumn") -> "SharedObjectDtype":
        dtype = cls()
        dtype.was, dtype._column = column.was, weakref.ref(column)
        return dtype

    def __getstate__(self) -> dict[str, Any]:
        return {"was": self.was}

    @property
    def _is_boolean(self) -> bool:
        """Whether the column can be a mask. pandas looks at the cells only for the dtype `object`."""
        column = None if self._column is None else self._column()
        return column is not None and column.has_only_booleans()

    @classmethod
    def construct_array_type(cls) -> Any:
        return SharedColumn

    def _get_common_dtype(self, dtypes: list[Any]) -> Any:
        """What the original dtypes have in common."""
        originals = [dtype.was if is_shared_dtype(dtype) else dtype for dtype in dtypes]
        for original in originals:
            if isinstance(original, ExtensionDtype):
                common = original._get_common_dtype(originals)
                if common is not None:
                    return common
        return _OBJECT


def is_shared_dtype(dtype: Any) -> bool:
    return isinstance(dtype, SharedObjectDtype)


@public_in("onecopy.types")
class SharedColumn(ExtensionArray):  # type: ignore[misc]
    """`cells` is lazy, or an object array in the columns that pandas derives. `was` is the original dtype."""

    _are_lazy_cells_booleans: bool | None = None

    def __init__(self, cells: Any, was: Any = _OBJECT) -> None:
        self.cells = cells
        self.was = was

    @property
    def dtype(self) -> SharedObjectDtype:
        return SharedObjectDtype.of(self)

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.cells, SharedObjectArray)

    def has_only_booleans(self) -> bool:
        if self.is_lazy and self._are_lazy_cells_booleans is not None:
            return self._are_lazy_cells_booleans
        answer = len(self) > 0 and all(isinstance(cell, (bool, np.bool_)) for cell in self)
        if self.is_lazy:
            self._are_lazy_cells_booleans = answer
        return answer

    def as_it_was(self) -> Any:
        return self.cells if self.was == _OBJECT else pd.array(self.cells, self.was)

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "SharedColumn":
        if isinstance(scalars, np.ndarray) and scalars.ndim == 1 and scalars.dtype != _OBJECT:
            scalars = pd.Series(scalars).astype(object)  # Python's scalars, as in an object column
        return cls(
            filled_array(scalars, (len(scalars),), _OBJECT), dtype.was if is_shared_dtype(dtype) else _OBJECT
        )

    @classmethod
    def _from_factorized(cls, values: np.ndarray, original: "SharedColumn") -> "SharedColumn":
        return cls(values, original.was)

    @classmethod
    def _concat_same_type(cls, columns: Sequence["SharedColumn"]) -> "SharedColumn":
        was = columns[0].dtype._get_common_dtype([column.dtype for column in columns])
        return cls(np.concatenate([np.asarray(column) for column in columns]), was)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        yield from self.cells

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, (int, np.integer)):
            return self.cells[key]
        if isinstance(key, tuple):  # pandas slices as (..., rows)
            (key,) = [part for part in key if part is not Ellipsis] or [slice(None)]
            return self[key]
        key = check_array_indexer(self, key)
        return SharedColumn(self.cells.select(key) if self.is_lazy else self.cells[key], self.was)

    def __setitem__(self, key: Any, value: object) -> None:
        if self.is_lazy:  # as with any other column, a write makes it this process's own
            self.cells = np.asarray(self.cells)
        self.cells[check_array_indexer(self, key)] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.cells, dtype) if copy else np.asarray(self.cells, dtype)

    def _as_series(self) -> pd.Series:
        return pd.Series(np.asarray(self), dtype=self.was, copy=False)

    @property
    def nbytes(self) -> int:
        return 8 * len(self)

    def isna(self) -> np.ndarray:
        # A cell that is an array is not missing, whatever it holds.
        return np.fromiter((pd.isna(cell) is True for cell in self), bool, len(self))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: object = None) -> "SharedColumn":
        indices = np.asarray(indices, np.intp)
        if not allow_fill or (indices >= 0).all():
            return self[indices]  # type: ignore[no-any-return]
        if pd.isna(fill_value) is True:
            fill_value = getattr(self.was, "na_value", fill_value)
        return SharedColumn(take(np.asarray(self), indices, allow_fill=True, fill_value=fill_value), self.was)

    def copy(self) -> "SharedColumn":
        """Lazy cells stay shared, so that `df.copy()` and `reset_index()` take no memory."""
        return SharedColumn(self.cells if self.is_lazy else self.cells.copy(), self.was)

    def _reduce(self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any) -> Any:
        result = getattr(self._as_series(), name)(skipna=skipna, **options)
        return filled_array([result], (1,), _OBJECT) if keepdims else result

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        return _values(self._as_series().map(mapper, na_action))

    def _like(self, series: pd.Series) -> "SharedColumn":
        return SharedColumn(series.to_numpy(object, copy=True), self.was)

    def shift(self, periods: int = 1, fill_value: object = None) -> "SharedColumn":
        options = {} if pd.isna(fill_value) is True else {"fill_value": fill_value}
        return self._like(self._as_series().shift(periods, **options))

    def _pad_or_backfill(self, *, method: str, copy: bool = True, **options: Any) -> "SharedColumn":
        series = self._as_series()
        filled = self._like((series.ffill if method in ("pad", "ffill") else series.bfill)(**options))
        if not copy:
            self.cells = filled.cells
        return filled

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> "SharedColumn":
        return self._like(getattr(self._as_series(), name)(skipna=skipna))

    def _explode(self) -> tuple[Any, np.ndarray]:
        exploded = self._as_series().explode()
        return self._like(exploded), np.bincount(exploded.index, minlength=len(self))

    def __arrow_array__(self, type: Any = None) -> Any:
        import pyarrow

        return pyarrow.array(self._as_series(), type)

    def value_counts(self, dropna: bool = True) -> pd.Series:
        return self._as_series().value_counts(sort=False, dropna=dropna)


def _values(series: pd.Series) -> Any:
    return series.to_numpy(copy=True) if isinstance(series.dtype, np.dtype) else series.array


def _operator_through_series(name: str) -> Any:
    """The operator method `name`, which works as it does on a Series of the original dtype."""

    def operate(column: SharedColumn, *others: Any) -> Any:
        if any(isinstance(other, (pd.Series, pd.Index, pd.DataFrame)) for other in others):
            return NotImplemented
        operands = [np.asarray(other) if isinstance(other, SharedColumn) else other for other in others]
        return _values(getattr(column._as_series(), name)(*operands))

    return operate


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_REFLECTED = tuple(f"r{name}" for name in _BINARY)
for _name in (*_BINARY, *_REFLECTED, "eq", "ne", "lt", "le", "gt", "ge", "invert", "neg"):
    setattr(SharedColumn, f"__{_name}__", _operator_through_series(f"__{_name}__"))


class _StringAccessor:
    """`.str` of a Series or an Index. pandas' own accepts only the dtypes that it knows to hold strings."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock

    def __get__(self, obj: Any, cls: type | None = None) -> Any:
        if obj is not None and is_shared_dtype(obj.dtype):
            obj = obj.astype(obj.array.was)
        return self._stock.__get__(obj, cls)


for _cls in (pd.Series, pd.Index):
    patch(Patch.PANDAS_STR, _cls, "str", _StringAccessor(vars(_cls)["str"]))
