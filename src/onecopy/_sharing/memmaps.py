"""Memory maps that share() has met: they stay on their files, and other processes map those files too."""

import mmap
import os
import sys
import weakref
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np

from onecopy._codec.arrays import array_at, extent
from onecopy._errors import LostError
from onecopy._segment import linux
from onecopy._segment.handles import Reduced, is_starting_a_process, or_lost
from onecopy._segment.pages import whole_pages
from onecopy._sharing.ranks import in_loader_worker
from onecopy._text import printable


class File(NamedTuple):
    path: str
    identity: tuple[int, int]
    offset: int
    size: int
    mode: str


_starts: list[int] = []
_known: "dict[int, tuple[weakref.ref[np.memmap], File]]" = {}
_reopened: "weakref.WeakValueDictionary[File, np.memmap]" = weakref.WeakValueDictionary()


def root_of(array: Any) -> np.memmap | None:
    """The memmap that opened the file on which `array` lies."""
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(array, np.memmap) and isinstance(base, mmap.mmap):
            return array
        array = base
    return None


def remember(root: np.memmap, path: str) -> None:
    """`path` is the kernel's name for the mapped file, which follows it through renames."""
    start, _, end, _ = extent(root)
    if _find(start) is not None:
        return
    try:
        status = os.stat(path)
    except OSError:  # deleted: nobody else can open it
        return
    mode = "r+" if root.mode == "w+" else root.mode
    _record(root, File(path, (status.st_dev, status.st_ino), root.offset, end - start, mode))


def _record(root: np.memmap, file: File) -> None:
    start = extent(root)[0]
    _known[start] = weakref.ref(root, lambda _: _known.pop(start, None)), file
    _starts[bisect_left(_starts, start) : bisect_left(_starts, start + file.size)] = [start]


def _find(address: int) -> tuple[np.memmap, File, int] | None:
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
    first = extent(array)[1] - start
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
    return _find(address) is not None


def reduce_view(array: np.ndarray, openings: dict[File, "Opening"]) -> Reduced | None:
    """A reference to the file, if that gives the receiver the same values. `openings` is the message's."""
    low, _, high, _ = extent(array)
    found = _find(low)
    if found is None or _is_batch():
        return None
    _, file, start = found
    if not _is_still_there(file):
        return None
    if file.mode == "c":
        low, high = whole_pages(low, high, sys.maxsize)
        copied = linux.copied_pages(low, (high - low) // mmap.PAGESIZE)
        if copied is None or copied.any():
            return None
    elif file.mode == "r" and array.flags.writeable:  # a tensor, which cannot be read-only
        file = file._replace(mode="c")
    return or_lost, (view_of, openings.setdefault(file, Opening(file)), *geometry(array, start))


def _is_batch() -> bool:
    """A batch is its receiver's to edit, and those edits must not reach the file."""
    return in_loader_worker() and not is_starting_a_process()


def _is_still_there(file: File) -> bool:
    try:
        status = os.stat(file.path)
    except OSError:
        return False
    return (status.st_dev, status.st_ino) == file.identity and status.st_size >= file.offset + file.size


class Opening:
    """Unpickles as the file's mapping, once for each message."""

    def __init__(self, file: File) -> None:
        self.file = file

    def __reduce__(self) -> Reduced:
        return or_lost, (reopen, self.file)


def reopen(file: File) -> np.memmap:
    root = _reopened.get(file)
    if root is None:
        if not _is_still_there(file):
            raise LostError(
                f"The memory-mapped file {printable(file.path)} was removed, replaced or cut short after it "
                "was sent. Keep the file until its readers have started."
            )
        root = np.memmap(file.path, np.uint8, file.mode, file.offset, (file.size,))  # type: ignore[call-overload]
        _record(root, file)
        if file.mode != "c":
            _reopened[file] = root
    return root
