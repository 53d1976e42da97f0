"""The topic under which a part's twins are looked for: a checksum of a few of its values.

Parts that are equal, or nearly so, must get one topic in every process. So it leaves out what may be a rank's
own: the light members of a short collection, and nested values. Unequal parts may get one topic too.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._thresholds import FEW
from onecopy._version import __version__

_FIELDS, _LONGEST_TEXT = 3, 64
_ARRAY_SAMPLE = 16 << 10  # bytes
_CONTAINERS = dict, list, tuple


def topic_of(value: Any) -> str:
    return f"part-{zlib.crc32(ascii([__version__, *_sketch(_bulk_of(value))]).encode()):08x}-"


def _values(container: Any) -> Iterator[Any]:
    return iter(container.values() if type(container) is dict else container)


def _bulk_of(value: Any) -> Any:
    """The value itself, or for a short collection the longest thing that it leads to."""
    for _ in range(FEW):  # it may contain itself
        if type(value) not in _CONTAINERS or not 0 < len(value) <= FEW:
            break
        value = max(_values(value), key=length_of)
    return value


def length_of(value: Any) -> int:
    """The items of a collection, or the elements of an array."""
    if type(value) in _CONTAINERS:
        return len(value)
    return dense.array.size if is_array_type(type(value)) and (dense := as_dense(value)) else 0


def _sketch(value: Any) -> Iterator[object]:
    if type(value) in _CONTAINERS and value:
        middle = next(_values(value)) if type(value) is dict else value[len(value) // 2]
        yield len(value)
        for field in islice(_values(middle), _FIELDS) if type(middle) in _CONTAINERS else [middle]:
            yield from _sketch_of_leaf(field)
    else:
        yield from _sketch_of_leaf(value)


def _sketch_of_leaf(value: Any) -> Iterator[object]:
    cls = type(value)
    if cls is str or cls is bytes:
        yield value[:_LONGEST_TEXT]
    elif cls is float or (cls is int and value.bit_length() <= 64):
        yield value
    elif is_array_type(cls) and (dense := as_dense(value)) is not None:
        array, middle = dense.array, dense.array.size // 2
        sample = array.flat[middle : middle + _ARRAY_SAMPLE // max(array.itemsize, 1)]
        yield array.shape, zlib.crc32(sample.tobytes())
    else:
        yield cls.__name__
