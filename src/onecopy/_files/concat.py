"""Joins the objects that several files hold: rows end to end, and arrays along their first axis."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from onecopy._files.array_streams import as_file_array, concatenated
from onecopy._files.input_file import InputFile
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.write.stream_values import Objects, Rows
from onecopy._util.messages import item_step

_LOAD_SINGLY = "Load them one by one."


def join(files: list[InputFile], read: Callable[[InputFile], Any]) -> Any:
    if len(files) == 1:
        return read(files[0])
    return _join_values([(file, read(file)) for file in files], "")


def rows_of(file: InputFile, value: Any) -> Iterable[Any]:
    if not isinstance(value, (list, SharedList)):
        kind = "an object" if isinstance(value, Mapping) else "no list"
        raise file.error(f"it holds {kind}, so it cannot be joined to the other files' rows. {_LOAD_SINGLY}")
    return value


def _join_values(parts: list[tuple[InputFile, Any]], error_path: str) -> Any:
    """Join the values that lie at `error_path` in each file. Dicts and tuples are joined member by member."""
    first_file, first = parts[0]
    if as_file_array(first, first_file) is not None:
        return concatenated(
            _joinable([as_file_array(value, file) for file, value in parts], parts, error_path)
        )
    if _as_objects(first) is not None:
        arrays = _joinable([_as_objects(value) for _, value in parts], parts, error_path)
        shape = (sum(array.shape[0] for array in arrays), *first.shape[1:])
        return Objects(shape, first.dtype, chain.from_iterable(array.items for array in arrays))
    if isinstance(first, Mapping):
        for file, value in parts:
            if not isinstance(value, Mapping) or set(value) != set(first):
                raise file.error(
                    f"it does not have the same names{error_path} as {first_file.name}. {_LOAD_SINGLY}"
                )
        return {
            name: _join_values([(file, value[name]) for file, value in parts], error_path + item_step(name))
            for name in first
        }
    if type(first) is tuple and all(type(value) is tuple and len(value) == len(first) for _, value in parts):
        return tuple(
            _join_values([(file, value[i]) for file, value in parts], f"{error_path}[{i}]")
            for i in range(len(first))
        )
    if not isinstance(first, (list, SharedList)):
        raise first_file.error(
            f"{error_path or 'its content'} has no first axis to join along. {_LOAD_SINGLY}"
        )
    rows = (row for file, value in parts for row in rows_of(file, value))
    return list(rows) if first_file.options.dtype is not None else Rows(rows)


def _as_objects(value: Any) -> Objects | None:
    if type(value) is np.ndarray and value.dtype == object:
        return Objects(value.shape, value.dtype, value.flat)
    return value if isinstance(value, Objects) else None


def _joinable(arrays: list[Any], parts: list[tuple[InputFile, Any]], error_path: str) -> list[Any]:
    """`arrays`, if each can be joined to the first. One that is None is of another kind."""
    first_file, first = parts[0][0], arrays[0]
    for (file, _), array in zip(parts, arrays, strict=True):
        if array is None or not array.shape:
            raise file.error(f"{error_path or 'its content'} has no first axis to join along. {_LOAD_SINGLY}")
        if array.shape[1:] != first.shape[1:]:
            raise file.error(
                f"{error_path or 'it'} has shape {array.shape}, and in {first_file.name} it has "
                f"{first.shape}. Only the first axis may differ. {_LOAD_SINGLY}"
            )
    return arrays
