"""A file that load() was given: finds its format, and opens it."""

import errno
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from onecopy._files.options import FORMATS, Options
from onecopy._format.wire.tags import MAGIC_BYTES
from onecopy._os.file_stamps import FileVersion, stamp_of, version_of
from onecopy._util.messages import printable
from onecopy._util.progress import Progress
from onecopy.errors import BadFileError, MissingFileError

_GZIP_START = b"\x1f\x8b"
_OTHER_EXTENSIONS = {
    **{"ndjson": "jsonl", "jsonlines": "jsonl", "geojson": "json", "tab": "tsv"},
    **{"text": "txt", "lst": "txt", "list": "txt", "pq": "parquet", "pth": "pt"},
}
_RANDOM_ACCESS_FORMATS = ("npz", "parquet", "safetensors", "pt", "onecopy")


class _ProgressFile(io.FileIO):
    """A raw file that advances a progress bar by the bytes that are read from it."""

    progress: Progress

    def readinto(self, buffer: Any, /) -> int | None:
        count = super().readinto(buffer)
        self.progress.advance(count or 0)
        return count


class InputFile:
    """One of load()'s files, with its format, its stamp and the call's options."""

    progress: Progress

    def __init__(self, path: str, options: Options) -> None:
        self.path, self.name, self.options = path, printable(path), options
        stamp = stamp_of(path)
        if stamp is None:
            if "\0" in path or not os.path.exists(path):
                where = "" if os.path.isabs(path) else f" in {printable(os.getcwd())}"
                raise MissingFileError(errno.ENOENT, f"There is no such file{where}", path)
            raise self.error(
                "it is a folder, a pipe or a device. Give load() a regular file, or a sorted list of files."
            )
        self.stamp = stamp
        with open(path, "rb") as file:
            start = file.read(len(MAGIC_BYTES))
        self.format = options.format or ("onecopy" if start == MAGIC_BYTES else self._format_by_name())
        is_named_gzip = path.lower().endswith(".gz")
        self.is_gzipped = start.startswith(_GZIP_START) and (
            is_named_gzip or self.format not in _RANDOM_ACCESS_FORMATS
        )
        if self.is_gzipped and self.format in _RANDOM_ACCESS_FORMATS:
            raise self.error(f"a {self.format} file is read in place, so it cannot be gzipped. Unzip it.")
        options.check_for(self.format, path)

    def _format_by_name(self) -> str:
        extension = os.path.splitext(self.path.lower().removesuffix(".gz"))[1][1:]
        format = _OTHER_EXTENSIONS.get(extension, extension)
        if format not in FORMATS:
            raise self.error(
                "its extension does not name a format that load() reads. "
                f"Pass format= with one of {', '.join(FORMATS)}, or read it yourself inside onecopy.once()."
            )
        return format

    def error(self, cause: str, line: int | None = None) -> BadFileError:
        """An error that names this file, for the caller to raise."""
        where = self.name if line is None else f"{self.name}, line {line}"
        return BadFileError(f"{where}: {printable(cause)}")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A stream of the file's bytes, unzipped. Reading it moves the progress bar."""
        with _ProgressFile(self.path) as raw, io.BufferedReader(raw) as file:
            raw.progress = self.progress
            if not self.is_gzipped:
                yield file
                return
            import gzip

            try:
                with gzip.GzipFile(fileobj=file) as unzipped:
                    yield cast(BinaryIO, unzipped)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error(f"its gzip data is damaged or cut short ({error}). Copy it again.") from None

    def check_unchanged(self, version: FileVersion | None) -> None:
        if version_of(self.path) != version:
            raise self.error("it changed while it was being read. Load it once its writer has finished.")
