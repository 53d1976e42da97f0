"""Arrays that are still in their files, and are read and converted a few megabytes at a time.

An `error_path` says where a value lies in the file's content, as in `['train'][0]`, for messages.
"""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onecopy._files.input_file import InputFile
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.wire.ndarray import extent, lowest_address
from onecopy._format.write.stream_values import Chunks, Objects, Rows, TensorOf
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.arrays.dtypes import ElementType, convert, element_type_for
from onecopy._share.arrays.overlap import overlapping, span_of
from onecopy._share.plan.referrers import search
from onecopy._shm.dirty_pages import drop_unwritten
from onecopy._thresholds import STREAMED_TENSOR
from onecopy._util.messages import item_step, printable, type_text
from onecopy.errors import ArgumentError

CHUNK_ITEMS = 1 << 18


class Piece(NamedTuple):
    """One file's part of an array.

    `read(fortran)` gives its elements in that order, as flat arrays of `element_type.stored`.
    """

    file: InputFile
    element_type: ElementType
    read: Callable[[bool], Iterator[np.ndarray]]


class FileArray:
    """An array that has not been read yet. Its pieces follow each other along the first axis."""

    def __init__(self, shape: tuple[int, ...], pieces: list[Piece], fortran: bool = False) -> None:
        self.shape, self.pieces, self.fortran = shape, pieces, fortran


def concatenated(arrays: list[FileArray]) -> FileArray:
    shape = (sum(array.shape[0] for array in arrays), *arrays[0].shape[1:])
    return FileArray(shape, [piece for array in arrays for piece in array.pieces])


def flat_parts(array: np.ndarray, fortran: bool) -> Iterator[np.ndarray]:
    """The array's elements as flat chunks, in Fortran or C order."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    yield from np.nditer(array, flags, order="F" if fortran else "C", buffersize=CHUNK_ITEMS)


def as_file_array(value: Any, file: InputFile) -> FileArray | None:
    """`value` as a FileArray, or None if it is no dense array or tensor."""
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

    return FileArray(array.shape, [Piece(file, element_type_for(value.dtype), read)])


def streamed(value: Any, file: InputFile, keeps_identity: bool) -> Any:
    """`value` with its arrays replaced by streams, which convert to the dtype that was asked for.

    With `keeps_identity`, those that overlap or occur twice are left for the writer, which stores them once.
    """
    dtype = file.options.dtype
    if isinstance(dtype, Mapping):
        names = list(value) if isinstance(value, Mapping) else []
        for name in dtype:
            if name not in names:
                has = f"It has {printable(str(names[:20]))}." if names else "Give one dtype."
                raise ArgumentError(f"dtype= names {printable(repr(name))}, which {file.name} lacks. {has}")
    left = {id(array): (array, array) for array in _linked_arrays(value)} if keeps_identity else {}
    return _streamed(value, dtype, file, "", left)


def _linked_arrays(value: Any) -> list[Any]:
    _, found = search([value], set(), set(), True, sys.maxsize)
    arrays = [each.value for each in found]
    references, _ = search([value], set(map(id, arrays)), set(), False, sys.maxsize)
    counts = Counter(id(each.value) for each in references)
    groups = overlapping(list(map(span_of, arrays)), [True] * len(arrays))
    return [
        arrays[index]
        for indices, _, _ in groups
        for index in indices
        if len(indices) > 1 or counts[id(arrays[index])] > 1
    ]


def _streamed(
    value: Any, dtype: Any, file: InputFile, error_path: str, done: dict[int, tuple[Any, Any]]
) -> Any:
    """`done` maps the id of each list and dict to the original and its copy, for aliases and cycles."""
    cls = type(value)
    if id(value) in done:
        _, copied = done[id(value)]
        return copied
    if cls is SharedList and dtype is not None and value._type() is list:
        return Rows(_streamed(item, dtype, file, f"{error_path}[{i}]", {}) for i, item in enumerate(value))
    if cls in (SharedList, SharedDict) and dtype is not None:
        return _streamed(value.copy(), dtype, file, error_path, done)
    if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        items = [_streamed(item, dtype, file, f"{error_path}[{i}]", done) for i, item in enumerate(value)]
        return tuple(items) if cls is tuple else cls._make(items)
    if issubclass(cls, (list, dict)):
        copied = copy.copy(value)
        done[id(value)] = value, copied
        for key in range(len(value)) if issubclass(cls, list) else value:
            item_dtype = dtype.get(key) if isinstance(dtype, Mapping) else dtype
            copied[key] = _streamed(value[key], item_dtype, file, error_path + item_step(key), done)
        return copied
    if cls is Objects and (dtype is None or (value.dtype.metadata or {}).get("vlen") in (str, bytes)):
        return value
    array = as_file_array(value, file)
    if array is None and dtype is not None and _is_or_holds_array(value):
        kind = "ragged array" if cls is Objects else type_text(value)
        raise file.error(f"{error_path or 'it'} is a {kind} that dtype= cannot convert. Leave dtype= out.")
    if array is None or (dtype is None and array is not value and not _is_plain_bulk(value)):
        return value
    return _stream(array, dtype, error_path)


def _is_or_holds_array(value: Any) -> bool:
    """Whether it is an array, or has an attribute that is an array or a tuple, which may hold arrays."""
    return is_array_type(type(value)) or any(
        is_array_type(type(part)) or type(part) is tuple for part in attributes_of(value).values()
    )


def _is_plain_bulk(value: Any) -> bool:
    """Whether it is a large, contiguous tensor with no class or attributes of its item_dtype.

    The writer copies other arrays itself, to keep their strides, classes and attributes.
    """
    dense = as_dense(value)
    if dense is None or dense.state or len(dense.details) > 1 or isinstance(value, np.ndarray):
        return False
    return dense.array.flags.c_contiguous and dense.array.nbytes >= STREAMED_TENSOR


def _stream(array: FileArray, dtype: Any, error_path: str) -> Chunks | TensorOf:
    subject = error_path or "it"
    # One dtype for a whole archive is meant for its numbers, and not for its arrays of names.
    is_converted = dtype is not None and (array.pieces[0].element_type.is_number or not error_path)
    target = element_type_for(dtype) if is_converted else _common_element_type(array.pieces, subject)

    def converted(piece: Piece) -> Iterator[np.ndarray]:
        def error(cause: str) -> Exception:
            return piece.file.error(f"{subject} {cause}")

        return (convert(part, piece.element_type, target, error) for part in piece.read(array.fortran))

    parts = (part for piece in array.pieces for part in converted(piece))
    chunks = Chunks(array.shape, target.stored, parts, array.fortran)
    return chunks if target.torch_dtype is None else TensorOf(chunks, *target.details())


def _common_element_type(pieces: list[Piece], subject: str) -> ElementType:
    """The type that all pieces have. Only strings may differ, in their width, and then the widest counts."""
    common = pieces[0].element_type
    for piece in pieces:
        own = piece.element_type
        if own.stored.kind == common.stored.kind and common.stored.kind in "SU":
            common = max(common, own, key=lambda each: each.stored.itemsize)
        elif own != common:
            raise piece.file.error(
                f"{subject} holds {own}, and in {pieces[0].file.name} it holds {common}. "
                "Pass dtype= to convert them to one."
            )
    return common
