"""What a store has only when it is a file: checksums, and errors that name it."""

import os
import struct
import zlib

from onecopy._errors import DamagedError, OneCopyError, TooDeepError
from onecopy._segment.ordinary import path_of
from onecopy._text import printable

MAGIC = b"onecopy\0"
VERSION = 1
_SIZE, _BODY_SUM, _HEADER_SUM, _HEADER = 12, 48, 60, 64
_BLOCK = 1 << 20
_REMEDY = "Copy it again, or save it again from its source."


def _body_checksum(fd: int) -> int:
    checksum, at = 0, _HEADER
    while block := os.pread(fd, _BLOCK, at):
        checksum, at = zlib.crc32(block, checksum), at + len(block)
    return checksum


def add_checksums(fd: int) -> None:
    header = os.pread(fd, _BODY_SUM, 0) + struct.pack("<I8x", _body_checksum(fd))
    os.pwrite(fd, header + struct.pack("<I", zlib.crc32(header)), 0)


def check_header(fd: int, path: str) -> None:
    header, size, path = os.pread(fd, _HEADER, 0), os.fstat(fd).st_size, printable(path)
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise DamagedError(f"{path} was not written by onecopy.save(), or its start is damaged. {_REMEDY}")
    if len(header) < _HEADER:
        raise DamagedError(f"{path} is cut short: it has only {size} bytes. {_REMEDY}")
    if (version := int.from_bytes(header[len(MAGIC) : _SIZE], "little")) > VERSION:
        raise DamagedError(
            f"{path} has format version {version}, newer than the {VERSION} that this onecopy reads. "
            "Upgrade onecopy."
        )
    if zlib.crc32(header[:_HEADER_SUM]) != int.from_bytes(header[_HEADER_SUM:], "little"):
        raise DamagedError(f"{path} is damaged: its header does not match its checksum. {_REMEDY}")
    if (expected := int.from_bytes(header[_SIZE : _SIZE + 6], "little")) != size:
        fault = "is cut short" if size < expected else "has grown"
        raise DamagedError(f"{path} {fault}: it has {size:,} bytes, and should have {expected:,}. {_REMEDY}")


def check_body(fd: int, path: str) -> None:
    if _body_checksum(fd) != int.from_bytes(os.pread(fd, 4, _BODY_SUM), "little"):
        raise DamagedError(f"{printable(path)} is damaged: its contents do not match its checksum. {_REMEDY}")


def blame_file(segment_name: str, error: Exception) -> None:
    """Raise an error that names the file, unless `error` is no sign of damage."""
    path = path_of(segment_name)
    if path is None or isinstance(error, ImportError):
        return
    if isinstance(error, (OneCopyError, MemoryError)) and not isinstance(error, (DamagedError, TooDeepError)):
        return
    if str(error).startswith(printable(path)):  # by a read inside this one
        return
    cause = str(error) if isinstance(error, DamagedError) else f"The shared data is damaged ({error!r:.200})."
    raise DamagedError(
        f"{printable(path)}: {printable(cause)} `onecopy info --verify` checks the file."
    ) from error
