"""Joins the objects that several files hold: rows end to end, and arrays along their first axis."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from onecopy._files.array_streams import FileArray, as_file_array, concatenated
from onecopy._files.input_file import InputFile
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.write.stream_values import Rows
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
            [_joinable(as_file_array(value, file), file, parts, error_path) for file, value in parts]
        )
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


def _joinable(
    array: FileArray | None, file: InputFile, parts: list[tuple[InputFile, Any]], error_path: str
) -> FileArray:
    """`array`, if it can be joined to the first file's."""
    first_file, first_value = parts[0]
    first = as_file_array(first_value, first_file)
    if array is None or first is None or not array.shape:
        raise file.error(f"{error_path or 'its content'} has no first axis to join along. {_LOAD_SINGLY}")
    if array.shape[1:] != first.shape[1:]:
        raise file.error(
            f"{error_path or 'it'} has shape {array.shape}, and in {first_file.name} it has {first.shape}. "
            f"Only the first axis may differ. {_LOAD_SINGLY}"
        )
    return array
