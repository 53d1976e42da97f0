"""Files with right checksums that would crash a careless reader, hang it or exhaust its memory."""

import tracemalloc
from collections import defaultdict

import numpy as np
import pytest

from helpers.memory import MIB
from helpers.saved_files import position, with_values
from onecopy import OneCopyError, load, save, share, unshare

NONE, LIST, TUPLE, SET, DICT, MARKED, AGAIN, LAZY_OBJECTS = (
    bytes([tag]) for tag in (1, 16, 18, 20, 22, 29, 30, 33)
)


def count(number):
    return bytes([number & 127 | 128, number >> 7 & 127 | 128, number >> 14])


def linked_tuples(length, links, holder):
    """Each tuple holds the one before it. The last is a key."""
    content, last = bytearray(LIST + count(length + 2)), 64 + 4
    content += MARKED + position(last + 9) + TUPLE + b"\0"
    for _ in range(length):
        body = TUPLE + bytes([links]) + (AGAIN + position(last)) * links
        last = 64 + len(content)
        content += MARKED + position(last + 7 + len(body)) + body
    return bytes(content + holder + b"\1" + AGAIN + position(last) + NONE)


def with_a_vast_shape(values):
    """The array of cell numbers gets a stride of 0, and 2**21 - 1 items on each of two axes."""
    at = values.index(bytes([25]))
    flags, place, _, dtype, size = (
        values[at + 1],
        *(values[at + a : at + b] for a, b in [(2, 8), (8, 9), (9, 10), (10, 11)]),
    )
    array = bytes([25, flags & 1]) + place + b"\2" + dtype + size + (count(2**21 - 1) + b"\0") * 2
    return values[:at] + array + values[values.index(bytes([31]), at + 40) :]


CELLS = np.array([str(number) for number in range(40)], object)
CRAFTED = {
    "a key too deep to hash": (None, lambda _: linked_tuples(300_000, 1, DICT)),
    "a member too deep to hash": (None, lambda _: linked_tuples(300_000, 1, SET)),
    "a key that doubles 60 times": (None, lambda _: linked_tuples(60, 2, DICT)),
    "lists that claim the whole file": (None, lambda _: (LIST + count(MIB)) * 2000 + b"\0" * MIB),
    "tuples that claim the whole file": (None, lambda _: (TUPLE + count(MIB)) * 2000 + b"\0" * MIB),
    "objects that are their own dtype": (
        None,
        lambda _: LAZY_OBJECTS + position(80) + AGAIN + position(64) + NONE * 9,
    ),
    "objects of a vast shape": (CELLS, with_a_vast_shape),
}


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CRAFTED)
def test_it_is_refused(tmp_path, name):
    original, change = CRAFTED[name]
    save(original, path := tmp_path / "crafted.onecopy")
    path.write_bytes(with_values(path.read_bytes(), change))

    def refuse():
        with pytest.raises(OneCopyError, match=r"crafted\.onecopy"):
            unshare(load(path))

    assert peak_of(refuse) < 100 * MIB


def test_many_links_to_a_long_string_make_it_once(tmp_path):
    values = (
        LIST + count(5001) + bytes([10]) + count(100_000) + b"x" * 100_000 + (AGAIN + position(68)) * 5000
    )
    save(None, path := tmp_path / "file")
    path.write_bytes(with_values(path.read_bytes(), lambda _: values))
    assert peak_of(lambda: load(path)) < 2 * MIB
    assert load(path) == ["x" * 100_000] * 5001


def test_a_key_that_cannot_be_hashed(tmp_path):
    save(share({(7,): 1}), path := tmp_path / "crafted.onecopy")
    path.write_bytes(
        with_values(path.read_bytes(), lambda values: values.replace(TUPLE + b"\1\4", LIST + b"\1\4"))
    )
    for read in list, lambda table: table[7,], lambda table: table.copy():
        with pytest.raises(OneCopyError, match=r"crafted\.onecopy.*unhashable"):
            read(load(path))


def test_a_cell_that_is_missing(tmp_path):
    save(CELLS, path := tmp_path / "crafted.onecopy")
    path.write_bytes(with_values(path.read_bytes(), lambda values: values.replace(b"\4\5\6", b"\4\x63\6")))
    for read in list, np.asarray, unshare:
        with pytest.raises(OneCopyError, match="names a cell that it lacks"):
            read(load(path))


def test_a_factory_that_cannot_be_called(tmp_path):
    save(share(defaultdict()), path := tmp_path / "crafted.onecopy")
    path.write_bytes(with_values(path.read_bytes(), lambda values: values[:-1] + b"\3"))
    for read in unshare, lambda table: table["absent"]:
        with pytest.raises(OneCopyError, match=r"crafted\.onecopy.*no factory"):
            read(load(path))


def test_a_numpy_string_beyond_unicode(tmp_path):
    save([np.str_("a")], path := tmp_path / "crafted.onecopy")
    path.write_bytes(with_values(path.read_bytes(), lambda values: values.replace(b"a\0\0\0", b"a\0\0\x7f")))
    with pytest.raises(OneCopyError, match=r"crafted\.onecopy"):
        load(path)[0]
