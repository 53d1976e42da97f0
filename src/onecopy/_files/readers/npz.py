"""NumPy's .npz, as a dict of arrays. A member that is no array gives its bytes, as in NumPy."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from numpy.lib.format import MAGIC_PREFIX

from onecopy._files.input_file import COPY_AGAIN, InputFile
from onecopy._files.readers.npy import array_in
from onecopy._os.memory_limits import check_room
from onecopy._thresholds import UNCHECKED_GROWTH
from onecopy.errors import OneCopyError


class _Reopened(io.RawIOBase):
    """A file that is open only during a read. An archive's directory is then parsed once, and thousands of
    archives need no descriptor each."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._at = file, 0

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        start = (0, self._at, self._file.stamp.size)[whence]
        if start + offset < 0:
            raise OSError("it is too short")
        self._at = start + offset
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        fd = os.open(self._file.path, os.O_RDONLY)
        try:
            count = os.preadv(fd, [buffer], self._at)
        finally:
            os.close(fd)
        self._at += count
        self._file.progress.advance(count)
        return count


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (OneCopyError, RecursionError):
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise file.error(f"it is not a readable .npz archive ({error}). {COPY_AGAIN}") from None


@contextmanager
def _opened(file: InputFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with _blaming(file), archive.open(member) as stream:
        yield stream


def read(file: InputFile) -> dict[str, Any]:
    members = {}
    with _blaming(file):
        archive = zipfile.ZipFile(io.BufferedReader(_Reopened(file)))
        for member in archive.infolist():
            if not member.is_dir():
                members[member.filename.removesuffix(".npy")] = _value(file, archive, member)
    return members


def _value(file: InputFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    stream: Any
    with archive.open(member) as stream:
        if member.filename.endswith(".npy") or stream.peek(len(MAGIC_PREFIX)).startswith(MAGIC_PREFIX):
            return array_in(stream, partial(_opened, file, archive, member), file, member.file_size)
        if member.file_size > UNCHECKED_GROWTH:
            check_room(2 * member.file_size, f"{file.name}: its member {member.filename!r}")
        return stream.read()
