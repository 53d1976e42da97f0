"""Arrays that are still in their files, and are read a few megabytes at a time."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onecopy._files.input_file import InputFile
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.wire.ndarray import extent, lowest_address
from onecopy._format.write.stream_values import Chunks, Rows, TensorOf
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.arrays.dtypes import ElementType, convert, element_type_for
from onecopy._shm.dirty_pages import drop_unwritten
from onecopy._thresholds import STREAMED_TENSOR
from onecopy._util.messages import item_step, printable, type_text
from onecopy.errors import ArgumentError

CHUNK_ITEMS = 1 << 18


class Piece(NamedTuple):
    """`read(fortran)` gives the elements in that order, as flat arrays of `kind.stored`."""

    file: InputFile
    kind: ElementType
    read: Callable[[bool], Iterator[np.ndarray]]


class FileArray:
    def __init__(self, shape: tuple[int, ...], pieces: list[Piece], fortran: bool = False) -> None:
        self.shape, self.pieces, self.fortran = shape, pieces, fortran


def concatenated(arrays: list[FileArray]) -> FileArray:
    shape = (sum(array.shape[0] for array in arrays), *arrays[0].shape[1:])
    return FileArray(shape, [piece for array in arrays for piece in array.pieces])


def flat_parts(array: np.ndarray, fortran: bool) -> Iterator[np.ndarray]:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    yield from np.nditer(array, flags, order="F" if fortran else "C", buffersize=CHUNK_ITEMS)


def as_file_array(value: Any, file: InputFile) -> FileArray | None:
    if isinstance(value, FileArray):
        return value
    if (dense := as_dense(value)) is None:
        return None
    array = dense.array

    def read(fortran: bool) -> Iterator[np.ndarray]:
        for part in flat_parts(array, fortran):
            yield part
            file.progress.advance(part.nbytes)
            low, _, high = extent(part)
            if array.flags.c_contiguous and lowest_address(array) <= low < extent(array).high:
                drop_unwritten(low, high)  # or the mapped file would count as a second copy

    kind = element_type_for(value.dtype)
    return FileArray(array.shape, [Piece(file, kind, read)])


def streamed(value: Any, file: InputFile) -> Any:
    """`value` with its arrays as streams, which convert to the dtype that was asked for."""
    dtype = file.options.dtype
    if isinstance(dtype, Mapping):
        names = list(value) if isinstance(value, Mapping) else []
        for name in dtype:
            if name not in names:
                has = f"It has {printable(str(names[:20]))}." if names else "Give one dtype."
                raise ArgumentError(f"dtype= names {printable(repr(name))}, which {file.name} lacks. {has}")
    return _streamed(value, dtype, file, "", {})


def _streamed(value: Any, dtype: Any, file: InputFile, place: str, done: dict[int, tuple[Any, Any]]) -> Any:
    cls = type(value)
    if id(value) in done:
        return done[id(value)][1]
    if cls is SharedList and dtype is not None and value._type() is list:
        return Rows(_streamed(item, dtype, file, f"{place}[{i}]", {}) for i, item in enumerate(value))
    if cls in (SharedList, SharedDict) and dtype is not None:
        return _streamed(value.copy(), dtype, file, place, done)
    if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        items = [_streamed(item, dtype, file, f"{place}[{i}]", done) for i, item in enumerate(value)]
        return tuple(items) if cls is tuple else cls._make(items)
    if issubclass(cls, (list, dict)):
        twin = copy.copy(value)
        done[id(value)] = value, twin
        for key in range(len(value)) if issubclass(cls, list) else value:
            own = dtype.get(key) if isinstance(dtype, Mapping) else dtype
            twin[key] = _streamed(value[key], own, file, place + item_step(key), done)
        return twin
    array = as_file_array(value, file)
    if (
        array is None
        and dtype is not None
        and (
            is_array_type(cls)
            or any(is_array_type(type(part)) or type(part) is tuple for part in attributes_of(value).values())
        )
    ):
        raise file.error(
            f"{place or 'it'} is a {type_text(value)} that dtype= cannot convert. Leave dtype= out."
        )
    if array is None or (dtype is None and array is not value and not _is_plain_bulk(value)):
        return value
    return _stream(array, dtype, place)


def _is_plain_bulk(value: Any) -> bool:
    """The writer copies the others itself, with their strides, classes and attributes."""
    dense = as_dense(value)
    if dense is None or dense.state or len(dense.details) > 1 or isinstance(value, np.ndarray):
        return False
    return dense.array.flags.c_contiguous and dense.array.nbytes >= STREAMED_TENSOR


def _stream(array: FileArray, dtype: Any, place: str) -> Chunks | TensorOf:
    first = array.pieces[0]
    # One dtype for a whole archive is meant for its numbers, and not for its names.
    is_converted = dtype is not None and (first.kind.is_number or not place)
    kind = element_type_for(dtype) if is_converted else first.kind
    for piece in () if is_converted else array.pieces:
        if piece.kind.stored.kind == kind.stored.kind and kind.stored.kind in "SU":
            kind = max(kind, piece.kind, key=lambda kind: kind.stored.itemsize)
        elif piece.kind != kind:
            raise piece.file.error(
                f"{place or 'it'} holds {piece.kind}, and in {first.file.name} it holds {kind}. "
                "Pass dtype= to convert them to one."
            )
    parts = (
        convert(part, piece.kind, kind, lambda cause, file=piece.file: file.error(f"{place or 'it'} {cause}"))  # type: ignore[misc]
        for piece in array.pieces
        for part in piece.read(array.fortran)
    )
    chunks = Chunks(array.shape, kind.stored, parts, array.fortran)
    return chunks if kind.torch_dtype is None else TensorOf(chunks, *kind.details())
