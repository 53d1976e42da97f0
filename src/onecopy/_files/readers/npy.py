"""NumPy's .npy, as a file or in an archive."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from onecopy._files.array_streams import CHUNK_ITEMS, FileArray, Piece, flat_parts
from onecopy._files.input_file import COPY_AGAIN, InputFile
from onecopy._format.pytypes.rebuilders import rebuild_tensor
from onecopy._format.wire.ndarray import array_at
from onecopy._share.arrays.dtypes import ElementType, element_type_for
from onecopy._shm.backends.user_file import OrdinaryFile
from onecopy._shm.segment import segment_of
from onecopy.errors import OneCopyError, UntrustedError

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_LONGEST_HEADER = 1 << 20
_LARGEST_CHUNK = 4 << 20


class Header(NamedTuple):
    """What a .npy header says of the array that follows it."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _header(stream: IO[bytes], file: InputFile, size: int | None) -> Header:
    """Read and check a header. `size` is the stream's length, where that is known."""
    try:
        version = npy_format.read_magic(stream)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"it has the unknown version {version}")
        parse = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        header = Header(*parse(stream, max_header_size=_LONGEST_HEADER))
        if version == (3, 0):
            header = header._replace(dtype=npy_format.descr_to_dtype(_as_utf8(header.dtype.descr)))
        np.broadcast_to(np.uint8(), header.shape)  # raises if no array can have this shape
    except (OSError, EOFError, OneCopyError):
        raise
    except Exception as error:
        raise file.error(f"it is not a readable .npy array ({str(error)[:200]}). {COPY_AGAIN}") from None
    if size is not None and not header.dtype.hasobject and stream.tell() + header.size > size:
        raise _cut_short(file, header)
    return header


def _as_utf8(described: Any) -> Any:
    """Decode a dtype's description again, as UTF-8.

    Version 3 differs from 2 in its header's encoding alone, and NumPy has no public parser for it.
    """
    if isinstance(described, str):
        return described.encode("latin-1").decode()
    return type(described)(map(_as_utf8, described)) if isinstance(described, (list, tuple)) else described


def _cut_short(file: InputFile, header: Header) -> Exception:
    return file.error(
        f"it is cut short: an array of shape {header.shape} needs {header.size:,} bytes. {COPY_AGAIN}"
    )


def _check_end(stream: IO[bytes], file: InputFile) -> None:
    """Read past the array, which also makes a decompressor compare its checksum."""
    if stream.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
        file.warn("another array follows its first, and was left out. Save them with np.savez.")


def mapped(file: InputFile) -> Any | None:
    """The array or tensor, mapped in place, or None if it has to be converted or copied."""
    dtype = file.options.dtype
    if file.compression or isinstance(dtype, dict):
        return None
    with open(file.path, "rb") as stream:
        header = _header(stream, file, os.fstat(stream.fileno()).st_size)
        start = stream.tell()
        if header.dtype.hasobject or not header.size or start % header.dtype.alignment:
            return None
        element_type = element_type_for(header.dtype if dtype is None else dtype)
        if element_type.stored != header.dtype or element_type.is_carried:
            return None
        stream.seek(start + header.size)
        _check_end(stream, file)
        segment = segment_of(OrdinaryFile.of(os.dup(stream.fileno()), file.path))
    mapping = segment.private(0, segment.size)
    flat = array_at(
        mapping.address + start,
        (math.prod(header.shape),),
        (element_type.stored.itemsize,),
        header.dtype,
        mapping,
    )
    array = flat.reshape(header.shape, order="F" if header.fortran else "C")
    return array if element_type.torch_dtype is None else rebuild_tensor(array, None)


def array_in(stream: IO[bytes], opener: _Opener, file: InputFile, size: int | None) -> Any:
    """A FileArray for a stream that `opener` opens again, or the array itself if it cannot be streamed."""
    header, start = _header(stream, file, size), stream.tell()
    if header.dtype.hasobject or not header.dtype.itemsize:
        return _read_whole(opener, file, header)

    def read(fortran: bool) -> Iterator[np.ndarray]:
        if fortran != header.fortran:
            is_on_disk = file.format == "npy" and not file.compression and header.size > 0
            yield from flat_parts(
                np.load(file.path, "r") if is_on_disk else _read_whole(opener, file, header), fortran
            )
            return
        count = min(CHUNK_ITEMS, max(_LARGEST_CHUNK // header.dtype.itemsize, 1))
        step = count * header.dtype.itemsize
        with opener() as stream:
            stream.read(start)
            for done in range(0, header.size, step):
                wanted = min(step, header.size - done)
                if len(block := stream.read(wanted)) < wanted:
                    raise _cut_short(file, header)
                yield np.frombuffer(block, header.dtype)
            _check_end(stream, file)

    return FileArray(header.shape, [Piece(file, ElementType(header.dtype), read)], header.fortran)


def _read_whole(opener: _Opener, file: InputFile, header: Header) -> np.ndarray:
    if header.dtype.hasobject and not file.options.trust:
        raise UntrustedError(
            f"{file.name} holds pickled Python objects, so loading it could run any code. "
            "If you trust where it came from, pass trust=True."
        )
    if header.dtype.hasobject and file.options.dtype is not None:
        raise file.error("it holds Python objects, which dtype= cannot convert. Leave dtype= out.")
    with opener() as stream:
        try:
            return npy_format.read_array(stream, file.options.trust, max_header_size=_LONGEST_HEADER)
        except (OSError, MemoryError, ImportError, OneCopyError):
            raise
        except Exception as error:
            raise file.error(f"its array cannot be read ({str(error)[:200]}). {COPY_AGAIN}") from error


def read(file: InputFile) -> Any:
    with file.open() as stream:
        return array_in(stream, file.open, file, None if file.compression else file.stamp.size)
