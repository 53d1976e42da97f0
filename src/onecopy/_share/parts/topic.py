"""The topic under which a part's twins are looked for: a checksum of a few of its values.

Equal parts must get one topic in every process. Unequal ones may too, which costs only a comparison.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._version import __version__

_SAMPLES, _DEEPEST, _LONGEST_TEXT = 6, 3, 64


def topic_of(value: Any) -> str:
    return f"part-{zlib.crc32(ascii([__version__, *_sketch(value, _DEEPEST)]).encode()):08x}-"


def _sketch(value: Any, depth: int) -> Iterator[object]:
    cls = type(value)
    if cls is str or cls is bytes:
        yield value[:_LONGEST_TEXT], len(value)
    elif cls is float or (cls is int and value.bit_length() <= 64):
        yield value
    elif cls is set or cls is frozenset:
        yield len(value)
    elif cls is dict or cls is list or cls is tuple:
        yield len(value)
        items = islice(value.values(), _SAMPLES) if cls is dict else value[:: len(value) // _SAMPLES + 1]
        for item in items if depth else ():
            yield from _sketch(item, depth - 1)
    elif is_array_type(cls) and (dense := as_dense(value)) is not None:
        array = dense.array
        yield array.shape, array.flat[:: array.size // _SAMPLES**2 + 1].tobytes()[: _LONGEST_TEXT**2]
    else:
        yield cls.__name__
