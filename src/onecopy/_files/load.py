"""The work of load(): map a file in place, or stream it into one segment for the whole machine."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from types import FrameType
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._files.options import Options
from onecopy._files.paths import input_files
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
from onecopy._util.messages import size_text
from onecopy._util.progress import Progress

_LIBRARIES = {"safetensors": "torch", "parquet": "pandas", "arrow": "pandas"}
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
    files = input_files(path_or_paths, options)
    if options.dtype is None and all(file.format == "onecopy" for file in files):
        if len(files) == 1:
            return root_of(native.store_of(files[0]))
        if (joined := native.joined([root_of(native.store_of(file)) for file in files])) is not None:
            return joined
    if len(files) == 1 and files[0].format == "npy" and (array := npy.mapped(files[0])) is not None:
        return array
    formats = [file.format for file in files]
    # Without torch a safetensors file gives arrays, and without pandas nanoseconds are NumPy's.
    libraries = [find_spec(name) is not None for format, name in _LIBRARIES.items() if format in formats]
    # Only in pickles can two values be one object, or overlap.
    keeps_identity = is_exact and options.dtype is None and formats in (["pt"], ["pickle"])
    versions = {file.path: version_of(file.path) for file in files}
    inputs = [(versions[file.path], file.format, file.compression, file.partitions) for file in files]
    key = key_of(inputs, request, libraries, keeps_identity)
    what = f"load {files[0].name}" + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    segment = obtain(key, what, partial(_build, files, versions, keeps_identity), lambda found: found)
    return root_of(Store(segment.buffer, segment))


def _build(files: list[InputFile], versions: _Versions, keeps_identity: bool, topic: str) -> Segment:
    """Read the files into a new segment. Only one process on the machine does this for a topic."""
    from onecopy._files.contents import contents_of

    label = os.path.basename(files[0].path) if len(files) == 1 else f"{len(files)} files"
    progress = Progress(f"Loading {label}", sum(file.stamp.size for file in files), size_text)
    for file in files:
        file.progress = progress
    with closing(progress), draft(topic) as new_segment:
        with _unchanged(files, versions):
            value = contents_of(files, keeps_identity)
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
