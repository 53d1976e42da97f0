"""A file that load() was given: finds its format, opens it, and names it in messages."""

import errno
import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from onecopy._files.compression import EXTENSIONS, compression_of, decompressed
from onecopy._files.formats import FORMATS, STREAMED_FORMATS, format_by_name
from onecopy._files.options import Options
from onecopy._format.wire.tags import MAGIC_BYTES
from onecopy._os.file_stamps import FileVersion, stamp_of, version_of
from onecopy._util.messages import printable, stack_level
from onecopy._util.progress import Progress
from onecopy.errors import BadFileError, MissingFileError, ReadingWarning

COPY_AGAIN = "Copy it again, or save it again from its source."


class ReadAgain(Exception):
    """A reader has changed how its file is to be read, and must start it again."""


class _ProgressFile(io.FileIO):
    """A raw file that advances a progress bar by the bytes that are read from it."""

    progress: Progress

    def readinto(self, buffer: Any, /) -> int | None:
        count = super().readinto(buffer)
        self.progress.advance(count or 0)
        return count


class _Decompressing(io.RawIOBase):
    """Gives each decompressor's own errors as `error(cause)`."""

    def __init__(self, stream: Any, error: Callable[[Exception], Exception]) -> None:
        self._stream, self._error, self._done = stream, error, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._done

    def readinto(self, buffer: Any, /) -> int:
        try:
            count: int = self._stream.readinto(buffer)
        except Exception as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise self._error(error) from None
        self._done += count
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
                "it is a pipe or a device. Give load() a regular file, a list of them or a folder."
            )
        self.stamp = stamp
        with open(path, "rb") as file:
            start = file.read(16)
        format = options.format or ("onecopy" if start.startswith(MAGIC_BYTES) else format_by_name(path))
        if format is None:
            raise self.error(
                "its extension does not name a format that load() reads. "
                f"Pass format= with one of {', '.join(FORMATS)}, or read it yourself inside onecopy.once()."
            )
        self.format: str = format
        may_be_compressed = format in STREAMED_FORMATS or path.lower().endswith(EXTENSIONS)
        self.compression = compression_of(start) if may_be_compressed else None
        if self.compression and format not in STREAMED_FORMATS:
            raise self.error(f"a {format} file is read in place, so it cannot be compressed. Unzip it.")
        options.check_for(format, path)
        self.partitions: dict[str, object] = {}  # the columns that its folders' names give
        # What a reader may find out, and then start again.
        self.encoding: str | None = None
        self.has_lazy_lines = False

    def error(self, cause: str, line: int | None = None) -> BadFileError:
        """An error that names this file, for the caller to raise."""
        return BadFileError(self._message(cause, line))

    def warn(self, cause: str, line: int | None = None) -> None:
        warnings.warn(self._message(cause, line), ReadingWarning, stack_level())

    def _message(self, cause: str, line: int | None) -> str:
        return f"{self.name}{'' if line is None else f', line {line}'}: {printable(cause)}"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A stream of the file's bytes, decompressed. Reading it moves the progress bar."""
        with _ProgressFile(self.path) as raw, io.BufferedReader(raw) as file:
            raw.progress = self.progress
            if self.compression is None:
                yield file
                return
            with closing(decompressed(file, self.compression)) as stream:
                yield io.BufferedReader(_Decompressing(stream, self._damage))

    def _damage(self, error: Exception) -> Exception:
        cause = f"its {self.compression} data is damaged or cut short ({str(error)[:200]})."
        return self.error(f"{cause} Copy it again, or unzip it.")

    def check_columns(self, names: Iterable[str], first: "InputFile", first_names: Iterable[str]) -> None:
        """Raise unless this table can be joined to the first."""
        if odd := {*names, *self.partitions} ^ {*first_names, *first.partitions}:
            raise self.error(
                f"only one of it and {first.name} has the column {min(odd)!r}. Load them one by one."
            )

    def check_unchanged(self, version: FileVersion | None) -> None:
        if version_of(self.path) != version:
            raise self.error("it changed while it was being read. Load it once its writer has finished.")
