"""Memory maps that share() has met: they stay on their files, and other processes map those files too."""

import mmap
import os
import weakref
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.wire.ndarray import array_at, extent, lowest_address
from onecopy._hooks import activate


class MappedFile(NamedTuple):
    path: str
    identity: tuple[int, int]
    offset: int
    size: int
    mode: str


_starts: list[int] = []
_known: "dict[int, tuple[weakref.ref[np.memmap], MappedFile]]" = {}


def root_of(array: Any) -> np.memmap | None:
    """The memmap that opened the file on which `array` lies."""
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(array, np.memmap) and isinstance(base, mmap.mmap):
            return array
        array = base
    return None


def remember(root: np.memmap, path: str) -> None:
    """`path` is the kernel's name for the mapped file, which follows it through renames."""
    start, _, end = extent(root)
    if find_known(start) is not None:
        return
    try:
        status = os.stat(path)
    except OSError:  # deleted: nobody else can open it
        return
    mode = "r+" if root.mode == "w+" else root.mode
    add_known(root, MappedFile(path, (status.st_dev, status.st_ino), root.offset, end - start, mode))


def add_known(root: np.memmap, file: MappedFile) -> None:
    activate()
    start = lowest_address(root)
    _known[start] = weakref.ref(root, lambda _: _known.pop(start, None)), file
    _starts[bisect_left(_starts, start) : bisect_left(_starts, start + file.size)] = [start]


def find_known(address: int) -> tuple[np.memmap, MappedFile, int] | None:
    at = bisect_right(_starts, address)
    for start in _starts[at - 1 : at]:
        if (
            (entry := _known.get(start))
            and address < start + entry[1].size
            and (root := entry[0]()) is not None
        ):
            return root, entry[1], start
    return None


def any_known() -> bool:
    return bool(_known)


def geometry(array: np.ndarray, start: int) -> tuple[object, ...]:
    """The arguments of `view_of` after the root, which begins at address `start`."""
    first = extent(array).first - start
    return first, array.shape, array.strides, array.dtype, array.flags.writeable, isinstance(array, np.memmap)


def view_of(
    root: np.memmap,
    first: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype,
    writeable: bool,
    as_memmap: bool,
) -> np.ndarray:
    array = array_at(root.ctypes.data + first, shape, strides, dtype, root, writeable)
    if not as_memmap:
        return array
    dressed = array.view(np.memmap)
    vars(dressed).update(vars(root))
    return dressed


def is_known(address: int) -> bool:
    return find_known(address) is not None
