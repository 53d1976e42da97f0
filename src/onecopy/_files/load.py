"""The work of load(): map a file in place, or stream it into one segment for the whole machine."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import FrameType
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._files.options import ARRAY_FORMATS, TABLE_FORMATS, Options
from onecopy._files.readers import native, npy
from onecopy._format.lazy.store import Store
from onecopy._format.pytypes.provenance import Provenance, RootPlace
from onecopy._os import malloc_trim
from onecopy._os.file_stamps import FileVersion, prepare_to_read, version_of
from onecopy._os.syscall_errors import check_descriptors
from onecopy._share import by_value
from onecopy._shm.rendezvous import key_of, obtain
from onecopy._shm.segment import Segment, draft
from onecopy._util.arguments import check_exact
from onecopy._util.messages import size_text, type_text
from onecopy._util.progress import Progress
from onecopy.errors import ArgumentError

_PATH_TYPES = (str, bytes, os.PathLike)
_READERS = {  # for the formats whose module has another name
    **dict.fromkeys(("csv", "tsv"), "csv.reader"),
    **dict.fromkeys(("pt", "safetensors"), "tensor_files"),
    "jsonl": "json",
    "npz": "npy",
    "onecopy": "native",
}
_Versions = dict[str, FileVersion | None]  # by path


def load_files(path_or_paths: Any, options: Options, exact: bool | None, caller: FrameType) -> Any:
    check_exact(exact)
    try:
        return _load(path_or_paths, options, bool(exact), partial(_root_of, exact, caller))
    except OSError as error:
        check_descriptors(error)
        raise


def _root_of(exact: bool | None, caller: FrameType, store: Store) -> Any:
    """What load() returns for a store."""
    store.provenance = Provenance("load", caller, warns=exact is None)
    store.provenance.add_root(RootPlace(0, "the loaded data"))
    return (store.exact_form() if exact else store).root()


def _load(path_or_paths: Any, options: Options, is_exact: bool, root_of: Callable[[Store], Any]) -> Any:
    options.check()
    request = options.identity()
    files = [InputFile(path, options) for path in _paths(path_or_paths)]
    if options.dtype is None and all(file.format == "onecopy" for file in files):
        if len(files) == 1:
            return root_of(native.store_of(files[0]))
        if (joined := native.joined([root_of(native.store_of(file)) for file in files])) is not None:
            return joined
    if len(files) == 1 and files[0].format == "npy" and (array := npy.mapped(files[0])) is not None:
        return array
    # Without torch, a safetensors file gives arrays.
    has_torch = files[0].format == "safetensors" and find_spec("torch") is not None
    # Only in torch's pickles can two values be one object, or overlap.
    keeps_identity = is_exact and options.dtype is None and [file.format for file in files] == ["pt"]
    versions = {file.path: version_of(file.path) for file in files}
    inputs = [(versions[file.path], file.format, file.is_gzipped) for file in files]
    key = key_of(inputs, request, has_torch, keeps_identity)
    what = f"load {files[0].name}" + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    segment = obtain(key, what, partial(_build, files, versions, keeps_identity), lambda found: found)
    return root_of(Store(segment.buffer, segment))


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


def _build(files: list[InputFile], versions: _Versions, keeps_identity: bool, topic: str) -> Segment:
    """Read the files into a new segment. Only one process on the machine does this for a topic."""
    label = os.path.basename(files[0].path) if len(files) == 1 else f"{len(files)} files"
    progress = Progress(f"Loading {label}", sum(file.stamp.size for file in files), size_text)
    for file in files:
        file.progress = progress
    with closing(progress), draft(topic) as new_segment:
        with _unchanged(files, versions):
            value = _read(files, keeps_identity)
            by_value.write(
                value, new_segment.fd, new_segment.allow_growth, "load", files[0].name, keeps_identity
            )
            del value
        segment = new_segment.seal()
    malloc_trim.trim_now()
    return segment


@contextmanager
def _unchanged(files: list[InputFile], versions: _Versions) -> Iterator[None]:
    """Raise if a file changes during the block, even if the block fails: a change can look like damage."""
    prepare_to_read(versions)
    try:
        yield
    except Exception:
        for file in files:
            file.check_unchanged(versions[file.path])
        raise
    for file in files:
        file.check_unchanged(versions[file.path])


def _read(files: list[InputFile], keeps_identity: bool) -> Any:
    """The files' joined value. Its large parts are streams, which read on as they are consumed."""
    from onecopy._files.concat import join

    if all(file.format in TABLE_FORMATS for file in files):
        value = _reader(files[0]).read_all(files)  # a column has one type in them all
    else:
        value = join(files, lambda file: _reader(file).read(file))
    if any(file.format in ARRAY_FORMATS for file in files):
        from onecopy._files.array_streams import streamed

        value = streamed(value, files[0], keeps_identity)
    return value


def _reader(file: InputFile) -> Any:
    """The module that reads this file's format."""
    return import_module(f"onecopy._files.readers.{_READERS.get(file.format, file.format)}")
