"""A registry of the memmaps that share() has met. They stay on their files, which other processes map too."""

import mmap
import os
import weakref
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes.provenance import Provenance
from onecopy._format.wire.ndarray import array_at, extent, lowest_address
from onecopy._hooks import activate
from onecopy._util.messages import printable


class MappedFile(NamedTuple):
    """What another process needs to map the same range of the same file."""

    path: str
    identity: tuple[int, int]  # its device and inode
    offset: int
    size: int
    mode: str
    keeps_writes_private: bool  # whether a receiver's writes stay its own, as they do in a pickled copy


_starts: list[int] = []  # the sorted start addresses of the memmaps, some of which may be gone
_known: "dict[int, tuple[weakref.ref[np.memmap], MappedFile]]" = {}  # by start address
_sharers: dict[tuple[int, int], Provenance] = {}  # the last call that met each file, by its identity


def root_of(array: Any) -> np.memmap | None:
    """The memmap that opened the file on which `array` lies."""
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(array, np.memmap) and isinstance(base, mmap.mmap):
            return array
        array = base
    return None


def remember(root: np.memmap, path: str, keeps_writes_private: bool) -> None:
    """Register a memmap. `path` is the kernel's name for its file, which follows it through renames."""
    start, _, end = extent(root)
    if (known := find_known(start)) is not None and (
        known[1].keeps_writes_private or not keeps_writes_private
    ):
        return
    try:
        status = os.stat(path)
    except OSError:  # deleted: nobody else can open it
        return
    mode = "r+" if root.mode == "w+" else root.mode
    identity = status.st_dev, status.st_ino
    add_known(root, MappedFile(path, identity, root.offset, end - start, mode, keeps_writes_private))


def note_sharer(root: np.memmap, provenance: Provenance | None) -> None:
    if provenance is not None and (known := find_known(lowest_address(root))) is not None:
        _sharers[known[1].identity] = provenance


def warn_of_writable(file: MappedFile) -> None:
    """Say once that a memmap travels as its file, where a pickled copy would keep writes to itself."""
    provenance = _sharers.get(file.identity)
    if provenance is not None and provenance.warns and provenance.is_first(file.identity[1] | 1 << 62):
        provenance.warn(
            f"A writable memmap of {printable(file.path)} is sent as a reference, so that the receiver's "
            "writes will reach the file.",
            "To keep them private, as they are without onecopy",
        )


def add_known(root: np.memmap, file: MappedFile) -> None:
    activate()
    start = lowest_address(root)
    _known[start] = weakref.ref(root, lambda _: _known.pop(start, None)), file
    # Any other start within this range is that of a memmap that is gone.
    _starts[bisect_left(_starts, start) : bisect_left(_starts, start + file.size)] = [start]


def find_known(address: int) -> tuple[np.memmap, MappedFile, int] | None:
    """The registered memmap that covers `address`, with its file and its start address."""
    at = bisect_right(_starts, address)
    if at == 0:
        return None
    try:
        start = _starts[at - 1]
    except IndexError:  # another thread has just shortened the list
        return None
    if (entry := _known.get(start)) is None:
        return None
    weak_root, file = entry
    if address >= start + file.size or (root := weak_root()) is None:
        return None
    return root, file, start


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
    """Rebuild a view of `root`, whose first element lies `first` bytes into it."""
    array = array_at(root.ctypes.data + first, shape, strides, dtype, root, writeable)
    if not as_memmap:
        return array
    memmap = array.view(np.memmap)
    vars(memmap).update(vars(root))
    return memmap


def is_known(address: int) -> bool:
    return find_known(address) is not None
