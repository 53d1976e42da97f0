"""The files that load()'s first argument names, and the columns in the names of their folders."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from onecopy._files.formats import ARROW_FORMATS, TABLE_FORMATS, format_by_name
from onecopy._files.input_file import InputFile
from onecopy._files.options import Options
from onecopy._util.messages import printable, stack_level, type_text
from onecopy.errors import ArgumentError, BadFileError, ReadingWarning

_PATH_TYPES = (str, bytes, os.PathLike)
_PARTITION = re.compile(r"([^=]+)=([^=]*)")
_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # what `datasets` adds to a folder that it has read
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def input_files(given: Any, options: Options) -> list[InputFile]:
    files, paths = [], _paths(given)
    folders = [os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path)) for path in paths]
    common = len(PurePath(os.path.commonpath(folders)).parts)
    for path in paths:
        is_folder = os.path.isdir(path)
        for member in _shards(path, options) if is_folder else [path]:
            files.append(file := InputFile(member, options))
            parents = PurePath(os.path.abspath(member)).parts[:-1]
            # As in pyarrow, a file that is given alone is no partition: `lr=0.1` may be a run's folder.
            if file.format in ARROW_FORMATS and (is_folder or not isinstance(given, _PATH_TYPES)):
                above = len(list(takewhile(_PARTITION.fullmatch, reversed(parents[:common]))))
                file.partitions = _partitions(parents[common - above :])
            elif is_folder:
                file.partitions = _partitions(PurePath(os.path.relpath(member, path)).parts[:-1])
    _type_partitions(files, options.dtype)
    if lost := [
        file for file in files if file.partitions and file.format not in ARROW_FORMATS + TABLE_FORMATS
    ]:
        lost[0].warn(
            f"its folders name the columns {list(lost[0].partitions)}, which only tables get. "
            "Load each partition by itself, or pass the files as a list if they are not needed."
        )
    return files


def _paths(given: Any) -> list[str]:
    if isinstance(given, (set, frozenset)):
        raise ArgumentError("A set of paths has another order in each process. Pass sorted(paths).")
    is_many = (
        isinstance(given, Iterable) and not isinstance(given, _PATH_TYPES) and not hasattr(given, "read")
    )
    paths = list(given) if is_many else [given]
    for path in paths:
        if not isinstance(path, _PATH_TYPES):
            raise ArgumentError(f"load() takes a path or a list of paths, and not a {type_text(path)}.")
    if not paths:
        raise ArgumentError("load() was given an empty list of paths. Check the pattern that made it.")
    return list(map(os.fsdecode, paths))


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files below it, sorted by name. Writers keep their notes under names that start with . or _."""
    if (real := os.path.realpath(folder)) in above:
        raise BadFileError(f"{printable(folder)} links to a folder above it. Pass a list of files.")
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if not name.startswith((".", "_")) or _PARTITION.fullmatch(name):
            yield from _walk(path, (*above, real)) if os.path.isdir(path) else [path]


def _shards(folder: str, options: Options) -> list[str]:
    """The files of one format. It warns of the others."""
    found, by_format = list(_walk(folder)), dict[str | None, list[str]]()
    for path in found:
        if not _CACHE.fullmatch(os.path.basename(path)):
            by_format.setdefault(format_by_name(path), []).append(path)
    unknown = by_format.pop(None, [])
    if len(by_format) > 1 and options.format not in by_format:
        examples = " and ".join(printable(paths[0]) for paths in list(by_format.values())[:2])
        raise BadFileError(
            f"{printable(folder)} holds files of several formats, such as {examples}. "
            "Choose one with format=, or pass a list of files."
        )
    if not (shards := by_format.get(options.format) or next(iter(by_format.values()), unknown)):
        raise BadFileError(f"{printable(folder)} holds no files. Check the path.")
    if others := sorted({*found} - {*shards}):
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        warnings.warn(
            f"Of a folder's files, {printable(others[0])}{more} did not seem to be shards, and got left out. "
            "Pass a list of the files to choose them yourself.",
            ReadingWarning,
            stack_level(),
        )
    return shards


def _partitions(folders: Iterable[str]) -> dict[str, object]:
    """From those that are named `key=value`."""
    matches = filter(None, map(_PARTITION.fullmatch, folders))
    return {unquote(match[1]): None if match[2] == _NULL else unquote(match[2]) for match in matches}


def _type_partitions(files: list[InputFile], dtype: Any) -> None:
    """A column is of ints if that loses nothing, unless dtype= asks for text."""
    for name in {name for file in files for name in file.partitions}:
        having = [file.partitions for file in files if file.partitions.get(name) is not None]
        is_text = (dtype.get(name) if isinstance(dtype, Mapping) else dtype) is str
        if not is_text and all(_INTEGER.fullmatch(str(partitions[name])) for partitions in having):
            for partitions in having:
                partitions[name] = int(str(partitions[name]))
