"""The description of a sample: a stream of entries, one for each part, with parents before their children.

Two samples are the same if their entries are. Neither process ever holds a large sample's entries whole.
"""

import marshal
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from onecopy._util.digests import sha256
from onecopy._util.messages import printable

# The depth below the sample, the step from the parent as in `["x"]`, the kind, and the content.
Entry = tuple[int, str, int, Any]

VALUE = 0  # a text that tells the type, and the value if there are no children
OPAQUE = 1  # the same, for a part whose insides are not compared
RUN = 2  # the first index and the marshalled list of consecutive atoms. It stands for a VALUE entry each
BLOCK = 3  # the dtype, the array's shape, the first flat index and the bytes of consecutive elements

PIECE = 1 << 16  # the characters of a long text, or the bytes of an array, in one entry
_NUMBERS = frozenset({int, float, bool, complex, type(None)})
ATOMS = _NUMBERS | {str, bytes}
_LONGEST_IN_RUN = 256
_LONGEST_INT = 2000  # bits. `repr` refuses very long ones
_LONGEST_ERROR = 200
_ENTRY_COST = 64  # what an entry counts for in a frame, besides its content
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def atom_text(value: Any) -> str:
    """A text that differs when the type or the bits do, except that all NaNs are one."""
    if type(value) is int and value.bit_length() > _LONGEST_INT:
        return hex(value)
    return repr(value)


def packed_run(values: Sequence[Any]) -> bytes | None:
    """These values as the bytes of a RUN, or None unless all are small atoms."""
    types = set(map(type, values))
    if not types <= ATOMS:
        return None
    if not types <= _NUMBERS and any(
        len(value) > _LONGEST_IN_RUN for value in values if type(value) not in _NUMBERS
    ):
        return None
    return marshal.dumps(list(values), 2)  # later versions also record which objects are the same


def entries_of_run(entry: Entry) -> list[Entry]:
    depth, _, _, (start, packed) = entry
    values = enumerate(marshal.loads(packed), start)
    return [(depth, f"[{index}]", VALUE, atom_text(value)) for index, value in values]


def frames_of(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """The entries in lists of a bounded size. An empty list ends them."""
    frame, size = [], 0
    for entry in entries:
        frame.append(entry)
        size += _ENTRY_COST + len(entry[3] if entry[2] in (VALUE, OPAQUE) else entry[3][-1])
        if size >= PIECE:
            yield frame
            frame, size = [], 0
    if frame:
        yield frame
    yield []


def digest_of(entries: Iterable[Entry]) -> str:
    digest = sha256()
    for entry in entries:
        digest.update(marshal.dumps(entry, 2))
    return str(digest.hexdigest()[:16])


def class_text(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def error_text(error: BaseException, longest: int | None = _LONGEST_ERROR) -> str:
    try:
        message = " ".join(str(error).split())
    except Exception:
        message = ""
    if longest is not None and len(message) > longest:
        message = message[: longest - 3] + "..."
    return printable(f"{type(error).__name__}: {message}" if message else type(error).__name__)
