"""Files that save() wrote. They are mapped in place, and not copied."""

import operator
import os
from functools import reduce
from typing import Any

from onecopy._files.input_file import InputFile
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store
from onecopy._format.wire.file_header import check_body, check_header
from onecopy._shm.backends.user_file import OrdinaryFile
from onecopy._shm.segment import segment_of
from onecopy._thresholds import ALWAYS_VERIFIED
from onecopy._util.messages import printable
from onecopy.errors import DamagedError, UntrustedError


def open_store(path: str, untrusted: bool, verify: bool = False) -> Store:
    """Map a saved file. `untrusted` forbids its pickles, and `verify` checks even a large file's checksum."""
    fd = os.open(path, os.O_RDONLY)
    try:
        check_header(fd, path)
        if verify or os.fstat(fd).st_size <= ALWAYS_VERIFIED:
            check_body(fd, path)
    except BaseException:
        os.close(fd)
        raise
    segment = segment_of(OrdinaryFile.of(fd, path))
    try:
        store = Store(segment.buffer, segment, untrusted=untrusted)
        store.pickles()
    except DamagedError as error:
        raise DamagedError(f"{printable(path)}: {error}") from None
    return store


def foreign_names(store: Store) -> list[str]:
    """The classes and functions that the file's pickles name. The pickles are scanned, and never run."""
    import pickletools

    names = set()
    for pickled in store.pickles().values():
        try:
            words = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
        except (ValueError, MemoryError):
            words = []
        names.add(printable(".".join(words[:2])[:100]) or "an unknown object")
    return sorted(names)


def read(file: InputFile) -> Any:
    return store_of(file).root()


def store_of(file: InputFile) -> Store:
    store = open_store(file.path, untrusted=not file.options.trust)
    if store.untrusted and store.pickles():
        raise UntrustedError(
            f"{file.name} names {', '.join(foreign_names(store)[:5])}, so loading it could run any code. "
            "If you trust where it came from, pass trust=True."
        )
    return store


def joined(roots: list[Any]) -> SharedList[Any] | None:
    """The files' lists as one, without reading their records. None if a file holds anything else."""
    if not all(type(root) is SharedList and root._type() is list for root in roots):
        return None
    whole: SharedList[Any] = reduce(operator.add, roots)
    return whole
