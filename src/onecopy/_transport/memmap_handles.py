"""Sends a view of a NumPy memmap as a reference to its file, which the receiver maps too."""

import mmap
import os
import sys
import weakref

import numpy as np

from onecopy._format.wire.ndarray import extent
from onecopy._launch.ranks import in_loader_worker
from onecopy._os import procfs
from onecopy._share.arrays.memmaps import (
    MappedFile,
    add_known,
    find_known,
    geometry,
    view_of,
    warn_of_writable,
)
from onecopy._shm.dirty_pages import whole_pages
from onecopy._transport.segment_handles import Reduced, is_starting_a_process, or_lost
from onecopy._util.messages import printable
from onecopy.errors import LostError

_reopened: "weakref.WeakValueDictionary[MappedFile, np.memmap]" = weakref.WeakValueDictionary()


def reduce_view(array: np.ndarray, sent_files: dict[MappedFile, "SentFile"]) -> Reduced | None:
    """Reduce a view to a reference to its file, if that gives the receiver the same values.

    `sent_files` has the files that this message refers to already.
    """
    low, _, high = extent(array)
    found = find_known(low)
    if found is None or _is_batch():
        return None
    _, file, start = found
    if not _is_intact(file):
        return None
    if file.mode == "c":
        low, high = whole_pages(low, high, sys.maxsize)
        copied = procfs.copied_pages(low, (high - low) // mmap.PAGESIZE)
        if copied is None or copied.any():
            return None
    elif file.keeps_writes_private or (file.mode == "r" and array.flags.writeable):  # no tensor is read-only
        file = file._replace(mode="c")
    elif file.mode == "r+" and array.flags.writeable:
        warn_of_writable(file)
    return or_lost, (view_of, sent_files.setdefault(file, SentFile(file)), *geometry(array, start))


def _is_batch() -> bool:
    """Whether a loader's worker is sending a batch, whose receiver's edits must not reach the file."""
    return in_loader_worker() and not is_starting_a_process()


def _is_intact(file: MappedFile) -> bool:
    """Whether the same file is still at its path, and is long enough."""
    try:
        status = os.stat(file.path)
    except OSError:
        return False
    return (status.st_dev, status.st_ino) == file.identity and status.st_size >= file.offset + file.size


class SentFile:
    """A mapped file in one message. It unpickles as the receiver's memmap, on which all its views lie."""

    def __init__(self, file: MappedFile) -> None:
        self.file = file

    def __reduce__(self) -> Reduced:
        return or_lost, (reopen, self.file)


def reopen(file: MappedFile) -> np.memmap:
    """Map a file in the receiver. Messages reuse one mapping, unless it is copy-on-write."""
    root = _reopened.get(file)
    if root is None:
        if not _is_intact(file):
            raise LostError(
                f"The memory-mapped file {printable(file.path)} was removed, replaced or cut short after it "
                "was sent. Keep the file until its readers have started."
            )
        root = np.memmap(file.path, np.uint8, file.mode, file.offset, (file.size,))  # type: ignore[call-overload]
        add_known(root, file)
        if file.mode != "c":
            _reopened[file] = root
    return root
