"""HDF5, as a dict of arrays. A group is a dict in turn."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np

from onecopy._files.array_streams import FileArray, Piece, flat_parts
from onecopy._files.input_file import COPY_AGAIN, InputFile
from onecopy._format.write.stream_values import Objects
from onecopy._share.arrays.dtypes import ElementType
from onecopy._util.optional import require
from onecopy.errors import OneCopyError

_SLAB = 4 << 20  # bytes that are read at a time
_LARGEST_SLAB = 24 << 20  # to read whole chunks, which are otherwise decompressed several times
_MOST_RAGGED_ROWS = 1024


def read(file: InputFile) -> Any:
    with _opened(file) as root:
        return _members(root, file, ())


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    h5py = require("h5py", file.name)
    try:
        with h5py.File(file.path, "r") as root:
            yield root
    except (OneCopyError, PermissionError):
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise file.error(f"h5py cannot read it ({str(error)[:200]}). {COPY_AGAIN}") from None


def _members(group: Any, file: InputFile, above: tuple[Any, ...]) -> dict[str, Any]:
    h5py, members = require("h5py", file.name), dict[str, Any]()
    if group in above:
        raise file.error(f"{group.name} links to a group above it. Read it yourself inside onecopy.once().")
    for name in group:
        member = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group[name]
        if member is None or (isinstance(member, h5py.Dataset) and (member.is_virtual or member.external)):
            raise file.error(
                f"{group.name.rstrip('/')}/{name} lies in other files, whose changes load() would not see. "
                "Load those, or read it yourself inside onecopy.once()."
            )
        if isinstance(member, h5py.Group):
            members[name] = _members(member, file, (*above, group))
        elif isinstance(member, h5py.Dataset):
            members[name] = _array(member, file)
    return members


def _array(dataset: Any, file: InputFile) -> Any:
    """A stream, or what h5py gives if that is small or has objects in its fields."""
    dtype, name = dataset.dtype, dataset.name
    if dataset.shape is None:
        return None
    if dtype.hasobject and require("h5py", file.name).check_ref_dtype(dtype):
        raise file.error(f"{name} holds references, which need the open file. Read it inside onecopy.once().")
    if not dataset.size or not dataset.shape or (dtype.hasobject and dtype.names) or dtype.subdtype:
        return dataset[()]
    if dtype.hasobject:
        return Objects(dataset.shape, dtype, _objects(file, name))

    def read(fortran: bool) -> Iterator[np.ndarray]:
        with _opened(file) as root:
            source = root[name]
            for slab in _slabs(source.shape, source.chunks, dtype.itemsize):
                values = source[slab]
                file.progress.advance(values.nbytes)
                yield from flat_parts(values, False)

    return FileArray(dataset.shape, [Piece(file, ElementType(dtype), read)])


def _objects(file: InputFile, name: str) -> Iterator[Any]:
    """The cells of a dataset of strings or ragged arrays. Only reading some shows how long they are."""
    with _opened(file) as root:
        source, start, step = root[name], 0, 1
        while start < len(source):
            cells = source[start : start + step].reshape(-1)
            size = sum(getattr(cell, "nbytes", 0) or len(cell) for cell in cells) + 1
            file.progress.advance(size)
            start, step = start + step, min(max(_SLAB * step // size, 1), 2 * step, _MOST_RAGGED_ROWS)
            yield from cells


def _slabs(
    shape: tuple[int, ...], chunks: tuple[int, ...] | None, itemsize: int
) -> Iterator[tuple[Any, ...]]:
    """Indices that cover the array in C order."""
    axis = next((i for i in range(len(shape)) if math.prod(shape[i + 1 :]) * itemsize <= _LARGEST_SLAB), 0)
    row = math.prod(shape[axis + 1 :]) * itemsize
    step = max(_SLAB // row, 1)
    if chunks:
        step = min(step + -step % chunks[axis], max(_LARGEST_SLAB // row, 1))
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield *outer, slice(start, start + step)
