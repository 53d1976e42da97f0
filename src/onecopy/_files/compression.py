"""Knows compressed files by their first bytes, and opens them."""

import re
from importlib import import_module
from typing import Any, BinaryIO

EXTENSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd")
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
        import pyarrow

        return pyarrow.CompressedInputStream(file, compression)
    return import_module("lzma" if compression == "xz" else compression).open(file)
