"""Knows compressed files by their first bytes, and opens them."""

import io
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any, BinaryIO

EXTENSIONS = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
_BLOCK = 1 << 16
_STARTS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # the second starts a frame to skip
}


def compression_of(start: bytes) -> str | None:
    return next((name for name, pattern in _STARTS.items() if re.match(pattern, start)), None)


def decompressed(file: BinaryIO, compression: str) -> Any:
    if compression == "zstd":
        return import_module("pyarrow").CompressedInputStream(file, compression)
    if compression == "gzip":
        return import_module("gzip").open(file)
    if compression == "bz2":
        return _AllStreams(file, import_module("bz2").BZ2Decompressor)
    return _AllStreams(file, import_module("lzma").LZMADecompressor)


class _AllStreams(io.RawIOBase):
    """A file's streams in turn. `bz2.open` and `lzma.open` end silently at one that is padded or damaged."""

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self._file, self._new_decompressor, self._decompressor = file, new_decompressor, new_decompressor()

    def readinto(self, buffer: Any, /) -> int:
        while True:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._file.read(_BLOCK)):
                        return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(_BLOCK)):
                raise EOFError("it ends inside a stream")
            if part := self._decompressor.decompress(data, len(buffer)):
                buffer[: len(part)] = part
                return len(part)
