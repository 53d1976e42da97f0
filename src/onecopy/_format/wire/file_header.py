"""Writes and checks the header and checksums of a saved file, and names the file in errors."""

import os
import struct
import zlib

from onecopy._format.wire.tags import (
    FILE_BODY_CHECKSUM,
    FILE_HEADER,
    FILE_HEADER_CHECKSUM,
    FILE_SIZE,
    FILE_VERSION,
    MAGIC_BYTES,
    OLDEST_VERSION,
    POSITION,
    VERSION,
)
from onecopy._shm.backends.user_file import path_of
from onecopy._util.messages import printable
from onecopy.errors import DamagedError, OneCopyError, TooDeepError

_BLOCK = 1 << 20
_REMEDY = "Copy it again, or save it again from its source."


def _body_checksum(fd: int) -> int:
    checksum, at = 0, FILE_HEADER
    while block := os.pread(fd, _BLOCK, at):
        checksum, at = zlib.crc32(block, checksum), at + len(block)
    return checksum


def add_checksums(fd: int) -> None:
    header = os.pread(fd, FILE_BODY_CHECKSUM, 0) + struct.pack("<I8x", _body_checksum(fd))
    os.pwrite(fd, header + struct.pack("<I", zlib.crc32(header)), 0)


def check_version(version: int, subject: str) -> None:
    """Accepts every format version up to the one that this release writes."""
    if version > VERSION:
        raise DamagedError(
            f"{subject} has format version {version}, newer than the {VERSION} that this onecopy reads. "
            "Upgrade onecopy."
        )
    if version < OLDEST_VERSION:
        raise DamagedError(f"{subject} is damaged: there is no format version {version}. {_REMEDY}")


def check_header(fd: int, path: str) -> None:
    header, size, path = os.pread(fd, FILE_HEADER, 0), os.fstat(fd).st_size, printable(path)
    if not header or not MAGIC_BYTES.startswith(header[: len(MAGIC_BYTES)]):
        raise DamagedError(f"{path} was not written by onecopy.save(), or its start is damaged. {_REMEDY}")
    if len(header) < FILE_HEADER:
        raise DamagedError(f"{path} is cut short: it has only {size} bytes. {_REMEDY}")
    check_version(int.from_bytes(header[FILE_VERSION:FILE_SIZE], "little"), path)
    if zlib.crc32(header[:FILE_HEADER_CHECKSUM]) != int.from_bytes(header[FILE_HEADER_CHECKSUM:], "little"):
        raise DamagedError(f"{path} is damaged: its header does not match its checksum. {_REMEDY}")
    if (expected := int.from_bytes(header[FILE_SIZE : FILE_SIZE + POSITION], "little")) != size:
        fault = "is cut short" if size < expected else "has grown"
        raise DamagedError(f"{path} {fault}: it has {size:,} bytes, and should have {expected:,}. {_REMEDY}")


def check_body(fd: int, path: str) -> None:
    if _body_checksum(fd) != int.from_bytes(os.pread(fd, 4, FILE_BODY_CHECKSUM), "little"):
        raise DamagedError(f"{printable(path)} is damaged: its contents do not match its checksum. {_REMEDY}")


def blame_file(segment_name: str, error: Exception) -> None:
    """Raise a DamagedError that names the file, if the segment is a file and `error` suggests damage."""
    path = path_of(segment_name)
    if path is None or isinstance(error, ImportError):
        return
    if isinstance(error, (OneCopyError, MemoryError)) and not isinstance(error, (DamagedError, TooDeepError)):
        return
    if str(error).startswith(printable(path)):  # a nested read has named it already
        return
    cause = str(error) if isinstance(error, DamagedError) else f"The shared data is damaged ({error!r:.200})."
    raise DamagedError(
        f"{printable(path)}: {printable(cause)} `onecopy info --verify` checks the file."
    ) from error
