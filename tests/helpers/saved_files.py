"""Small values that between them use every tag of the format, and ways to tamper with their files."""

import datetime
import decimal
import uuid
import zlib
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import PurePosixPath
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from helpers.sample_data import records
from onecopy import share

Pair = namedtuple("Pair", "left right")


class Link:
    def __init__(self, number, rest):
        self.number, self.rest, self.pair = number, rest, Pair(number, "a")


def untrusted_values():
    cycle, twice, text = [1], (1.5, "a"), "long enough to be linked to"
    cycle.append({"back": cycle, "twice": [twice, twice, {twice: 1}, {twice}]})
    base = np.arange(300, dtype="f4")
    return [
        [None, True, -5, 300, 2**40, -(2**70), 0.1, "é", "ж", "😀", b"\0", text, text[:], 1j],
        [[1, 2, 3], [300] * 4, [0.5] * 4, [0.1, 0.25] * 2, [1e-9] * 3, {1, "a"}, frozenset({(2,)}), cycle],
        [np.float16(2), np.datetime64(5, "s"), np.str_("a"), np.zeros((0, 3)), np.ones((2, 3), ">i2").T],
        [base[::-7], sliding_window_view(base, 5), np.broadcast_to(base[:2], (9, 2)), base],
        [np.array([(1, "a")], [("n", "u1", (1,)), ("s", "U2")])],
        [datetime.datetime(2024, 1, 5, tzinfo=datetime.timezone.utc), decimal.Decimal(1), uuid.UUID(int=5)],
        [PurePosixPath("a"), deque([1], 3), range(3), slice(1), bytearray(b"a"), SimpleNamespace(a=1)],
        [OrderedDict(b=1), Counter("aab"), defaultdict(list, a=[1])],
        [set(range(0, 99, 3)) | {"a", (1, 2)}, frozenset(range(33))],
        share(records(8)),
        share(list(range(40))),
        share({"a": 1, 7: [2], (1, "a"): None, datetime.date(2024, 1, 1): 4}),
        share(defaultdict(int, {1j: 1, range(2): 2})),
        {"rows": (rows := share(records(3))), "again": rows, "counts": share(Counter("abb"))},
        np.array([[str(number), [number]] for number in range(20)], object),
    ]


def trusted_values():
    chain = None
    for number in range(40):
        chain = Link(number, chain)
    return [share(chain), [Link(1, None), Pair(1, 2)]]


def number_at(content, at):
    return int.from_bytes(content[at : at + 6], "little")


def position(number):
    return number.to_bytes(6, "little")


def resealed(content):
    """With the magic number, version, size and checksums that it should have."""
    content = bytearray(content)
    content[:18] = b"onecopy\0\2\0\0\0" + position(len(content))
    content[48:52] = zlib.crc32(content[64:]).to_bytes(4, "little")
    content[60:64] = zlib.crc32(content[:60]).to_bytes(4, "little")
    return bytes(content)


def with_values(content, change):
    """The file with `change(values)` in place of its values, and all that follows them moved along."""
    index, count, end = number_at(content, 18), number_at(content, 24), number_at(content, 30)
    if not 64 < end <= index <= index + 6 * count <= len(content):
        raise ValueError("it has no values")
    values = change(content[64:end])
    shift, moved = len(values) - (end - 64), bytearray(content)
    for at in 18, 30, *range(index, index + 6 * count, 6):
        moved[at : at + 6] = position(number_at(content, at) + shift)
    return resealed(moved[:64] + values + moved[end:])
