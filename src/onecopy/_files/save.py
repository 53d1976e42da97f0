"""The work of save(): write a store to a new file, which replaces the old one atomically."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store
from onecopy._format.wire.file_header import add_checksums, check_body
from onecopy._os import vectored_io
from onecopy._os.memory_limits import allow_any_growth
from onecopy._share import by_value
from onecopy._share.unshare import unshare_object
from onecopy._shm.backends.user_file import path_of
from onecopy._shm.memory_map import MemoryMap
from onecopy._util.messages import printable
from onecopy.errors import ArgumentError, NoRoomError, SystemLimitError, UnstorableError

_BLOCK = 1 << 20
_OWN_NAMES = re.compile(rb"onecopy\.(_|types)")


def save_file(obj: Any, path: str) -> None:
    try:
        with _replacing(path) as fd:
            if (keeps_identity := _try_shared(obj, fd)) is not None:
                os.ftruncate(fd, 0)
                by_value.write(unshare_object(obj), fd, allow_any_growth, "save", "data", keeps_identity)
            add_checksums(fd)
    except by_value.NeedsUnsharing as error:
        if error.args:
            what = f"a {error}, which has a meaning only while the job runs. Leave it out"
        else:
            what = "shared data in an object that unshare() does not open. Put a plain copy there"
        raise UnstorableError(f"The data holds {what}. Nothing was saved.") from None
    except (OSError, NoRoomError) as error:
        cause = error.__cause__ if isinstance(error, NoRoomError) else error
        if not isinstance(cause, OSError) or cause.errno is None:
            raise
        message = f"{cause.strerror}. Nothing was saved, and any earlier file is unchanged"
        cls = type(cause) if type(cause) is not OSError else SystemLimitError
        raise cls(cause.errno, message, path) from None


def _try_shared(obj: Any, fd: int) -> bool | None:
    """None if `obj` could be written as it is. Otherwise whether what must be unshared is exact."""
    try:
        _write_shared(obj, fd)
    except by_value.NeedsUnsharing as need:
        return isinstance(need, by_value.NeedsExactCopy)
    return None


def _write_shared(obj: Any, fd: int) -> None:
    """Write `obj` without unsharing it. Raises `NeedsUnsharing` if it must be unshared and written again."""
    if (store := _whole_store(obj)) is not None and store.segment is not None:
        for at in range(0, store.segment.size, _BLOCK):
            block = store.segment.read(at, _BLOCK)
            vectored_io.write(fd, at, [vectored_io.address_of(block), len(block)])
    else:
        by_value.write(obj, fd, allow_any_growth, "save", "data")
    # A pickle that names onecopy's own classes is a stand-in, such as a shared pandas column, or comes from
    # an earlier release's file.
    written = Store(MemoryMap(fd, 0, os.fstat(fd).st_size))
    if any(map(_OWN_NAMES.search, written.pickles().values())):
        raise by_value.NeedsUnsharing if store is None or store.ledger is None else by_value.NeedsExactCopy


def _whole_store(obj: Any) -> Store | None:
    """The store that holds `obj` and nothing else, if there is one. Its bytes can be copied as they are."""
    if type(obj) not in (SharedList, SharedDict):
        return None
    store, position = obj._handle().origin, obj._whole_position()
    if type(store) is not Store or store.segment is None or position is None or not store.is_only(position):
        return None
    if store.ledger is not None and not store.is_unedited():
        return None
    if path_of(store.segment.name) is not None:  # new checksums would hide any damage that it has
        check_body(store.segment.fd, str(path_of(store.segment.name)))
    return store


@contextmanager
def _replacing(path: str) -> Iterator[int]:
    """Yield a new file's descriptor. If the block succeeds, that file is synced and renamed to `path`."""
    if "\0" in path:
        raise ArgumentError(f"{printable(path)} is not a path.")
    path = os.path.realpath(path)
    earlier = os.stat(path) if os.path.exists(path) else None
    if earlier is not None and not stat.S_ISREG(earlier.st_mode):
        raise ArgumentError(f"{printable(path)} is a folder, a pipe or a device. Give save() a file's name.")
    folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    temporary, fd = f".onecopy-{os.urandom(8).hex()}.part", None
    try:
        fd = unnamed_fd = _unnamed_file(folder)
        if fd is None:
            fd = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        if earlier is not None:
            with suppress(OSError):
                os.fchmod(fd, stat.S_IMODE(earlier.st_mode))
        yield fd
        os.fsync(fd)
        if unnamed_fd is not None:
            os.link(f"/proc/self/fd/{fd}", temporary, dst_dir_fd=folder, follow_symlinks=True)
        os.replace(temporary, path, src_dir_fd=folder)
        with suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(folder)
    finally:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        for descriptor in (fd, folder):
            if descriptor is not None:
                os.close(descriptor)


def _unnamed_file(folder: int) -> int | None:
    """Open a file with no name, so that a kill leaves nothing behind. None where the system cannot."""
    if hasattr(os, "O_TMPFILE") and os.path.exists("/proc/self/fd"):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=folder)
    return None
