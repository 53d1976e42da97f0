"""Lays the contents of several files end to end."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from onecopy._files.array_streams import FileArray, as_file_array, concatenated
from onecopy._files.input_file import InputFile
from onecopy._files.options import ARRAY_FORMATS
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.write.stream_values import Pairs, Rows
from onecopy._util.messages import item_step

_APART = "Load them one by one."


def join(files: list[InputFile], read: Callable[[InputFile], Any]) -> Any:
    if len(files) == 1:
        return read(files[0])
    if not all(file.format in ARRAY_FORMATS for file in files):
        return Rows(_rows((file, read(file)) for file in files))  # one file is open at a time
    return _join_values([(file, read(file)) for file in files], "")


def _rows(parts: Iterable[tuple[InputFile, Any]]) -> Iterator[Any]:
    for file, value in parts:
        if not isinstance(value, (Rows, list, SharedList)):
            kind = "an object" if isinstance(value, (Pairs, Mapping)) else "no list"
            raise file.error(f"it holds {kind}, so it cannot be joined to the other files' rows. {_APART}")
        yield from value.items if isinstance(value, Rows) else value


def _join_values(parts: list[tuple[InputFile, Any]], place: str) -> Any:
    first_file, first = parts[0]
    if as_file_array(first, first_file) is not None:
        return concatenated(
            [_checked(as_file_array(value, file), file, parts, place) for file, value in parts]
        )
    if isinstance(first, Mapping):
        for file, value in parts:
            if not isinstance(value, Mapping) or set(value) != set(first):
                raise file.error(f"it does not have the same names{place} as {first_file.name}. {_APART}")
        return {
            name: _join_values([(file, value[name]) for file, value in parts], place + item_step(name))
            for name in first
        }
    if type(first) is tuple and all(type(value) is tuple and len(value) == len(first) for _, value in parts):
        return tuple(
            _join_values([(file, value[i]) for file, value in parts], f"{place}[{i}]")
            for i in range(len(first))
        )
    if not isinstance(first, (list, SharedList)):
        raise first_file.error(f"{place or 'its content'} has no first axis to join along. {_APART}")
    return list(_rows(parts)) if first_file.options.dtype is not None else Rows(_rows(parts))


def _checked(
    array: FileArray | None, file: InputFile, parts: list[tuple[InputFile, Any]], place: str
) -> FileArray:
    first_file = parts[0][0]
    first = as_file_array(parts[0][1], first_file)
    if array is None or first is None or not array.shape:
        raise file.error(f"{place or 'its content'} has no first axis to join along. {_APART}")
    if array.shape[1:] != first.shape[1:]:
        raise file.error(
            f"{place or 'it'} has shape {array.shape}, and in {first_file.name} it has {first.shape}. "
            f"Only the first axis may differ. {_APART}"
        )
    return array
