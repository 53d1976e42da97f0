"""The shared form of a LIL matrix's `rows` and `data`, which are NumPy arrays of lists.

SciPy's C routines demand real arrays of real lists. So each routine is wrapped, and is given only the rows
that the call is about.
"""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.pytypes.rebuilders import filled_array
from onecopy._format.pytypes.shared_object import Handle
from onecopy._hooks import Patch, patch

Routine = Callable[..., Any]
_OBJECT = np.dtype(object)
_ROWS_AT_A_TIME = 1024


class SharedRows(SharedObjectArray):
    """A lazy array of lists that passes for an ndarray. Its lists are exact, so it can be written to."""

    def __init__(self, cells: Sequence[Any], numbers: np.ndarray, dtype: np.dtype = _OBJECT) -> None:
        _wrap_routines()
        super().__init__(cells, numbers, dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __setitem__(self, key: Any, value: object) -> None:
        numbers, cells = self._numbers[key], self._cells
        if not isinstance(numbers, np.ndarray):
            cells[numbers] = value  # type: ignore[index]
            return
        values = np.empty(numbers.shape, object)
        values[...] = value
        for number, each in zip(numbers.flat, values.flat, strict=True):
            cells[number] = each  # type: ignore[index]

    def __copy__(self) -> np.ndarray:
        return np.asarray(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> np.ndarray:
        return copy.deepcopy(np.asarray(self), memo)

    def _handle(self) -> Handle:
        return Handle(SharedRows, self._cells, (self._numbers,))


def has_private_rows(matrix: Any) -> bool:
    return type(matrix.rows) is np.ndarray and type(matrix.data) is np.ndarray


def _references(owner: Any, name: str) -> tuple[int, int]:
    """The reference count of an attribute that is an array, and the highest among its cells."""
    return sys.getrefcount(getattr(owner, name)), max(map(sys.getrefcount, getattr(owner, name)), default=0)


def are_rows_held(matrix: Any) -> bool:
    """Whether other code refers to the private `rows` or `data`, or to one of their lists."""
    alone = _references(SimpleNamespace(rows=filled_array([[]], (1,), _OBJECT)), "rows")
    return any(
        _references(matrix, name) != alone or vars(matrix)[name].base is not None for name in ("rows", "data")
    )


def copies_of_rows(matrix: Any) -> tuple[np.ndarray, list[Any], list[Any]] | None:
    """The row numbers, and `rows` and `data` as lists of new lists, which nothing else refers to.

    None if other code refers to the originals, because it would not see the writes to the copies.
    """
    if are_rows_held(matrix):
        return None
    return np.arange(len(matrix.rows)), list(map(list, matrix.rows)), list(map(list, matrix.data))


def array_of_rows(lists: Any, numbers: np.ndarray) -> Any:
    is_shared = type(lists) is not list
    return SharedRows(lists, numbers) if is_shared else filled_array(lists, numbers.shape, _OBJECT)


def _real(rows: Any, indices: Sequence[Any]) -> np.ndarray:
    """These rows as a real array of real lists. A very long row is lazy itself, and so is copied."""
    real = np.empty(len(indices), object)
    for at, index in enumerate(indices):
        row = rows[index]
        real[at] = row if type(row) is list else list(row)
    return real


@contextmanager
def _editing(rows: Any, indices: Sequence[Any]) -> Iterator[np.ndarray]:
    real = _real(rows, indices)
    yield real
    for index, edited in zip(indices, real, strict=True):
        if (row := rows[index]) is not edited:
            row[:] = edited


def _renumbered(indices: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The rows that an array of indices names, and that array as indices into them."""
    used, inverse = np.unique(indices, return_inverse=True)
    return used.tolist(), inverse.reshape(indices.shape).astype(indices.dtype)


# Each of these takes SciPy's routine, and then the arguments that the routine takes.


def _get1(routine: Routine, height: int, width: int, rows: Any, data: Any, i: int, j: int) -> Any:
    return routine(1, width, _real(rows, [i]), _real(data, [i]), 0, j)


def _insert(routine: Routine, height: int, width: int, rows: Any, data: Any, i: int, *rest: Any) -> Any:
    with _editing(rows, [i]) as real_rows, _editing(data, [i]) as real_data:
        return routine(1, width, real_rows, real_data, 0, *rest)


def _fancy_get(routine: Routine, height: int, width: int, rows: Any, data: Any, *rest: Any) -> Any:
    new_rows, new_data, i, j = rest
    used, i = _renumbered(i)
    return routine(len(used), width, _real(rows, used), _real(data, used), new_rows, new_data, i, j)


def _fancy_set(routine: Routine, height: int, width: int, rows: Any, data: Any, i: Any, *rest: Any) -> Any:
    used, i = _renumbered(i)
    with _editing(rows, used) as real_rows, _editing(data, used) as real_data:
        return routine(len(used), width, real_rows, real_data, i, *rest)


def _get_row_ranges(routine: Routine, height: int, width: int, rows: Any, data: Any, *rest: Any) -> None:
    new_rows, new_data, wanted, *columns = rest
    for start in range(0, len(wanted), _ROWS_AT_A_TIME):
        part = slice(start, start + _ROWS_AT_A_TIME)
        used = wanted[part]
        real = _real(rows, used), _real(data, used)
        routine(len(used), width, *real, new_rows[part], new_data[part], range(len(used)), *columns)


def _get_lengths(routine: Routine, rows: Any, lengths: np.ndarray) -> None:
    lengths[:] = np.fromiter(map(len, rows), lengths.dtype, len(rows))


def _flatten_to_array(routine: Routine, rows: Any, flat: np.ndarray) -> None:
    filled = 0
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        real = _real(rows, range(len(rows))[start : start + _ROWS_AT_A_TIME])
        count = sum(map(len, real))
        routine(real, flat[filled : filled + count])
        filled += count


def _wrapped(routine: Routine, for_shared: Routine) -> Routine:
    @wraps(routine)
    def call(*arguments: Any) -> Any:
        is_shared = SharedRows in map(type, arguments[:4])
        return for_shared(routine, *arguments) if is_shared else routine(*arguments)

    return call


@cache
def _wrap_routines() -> None:
    routines = import_module("scipy.sparse._csparsetools")
    for function in (
        _get1,
        _insert,
        _fancy_get,
        _fancy_set,
        _get_row_ranges,
        _get_lengths,
        _flatten_to_array,
    ):
        name = f"lil{function.__name__}"
        patch(Patch.SCIPY_LIL_ROUTINES, routines, name, _wrapped(getattr(routines, name), function))
