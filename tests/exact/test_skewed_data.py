"""No read decodes much that was not asked for. Its allocations show that, on any machine."""

import tracemalloc
from dataclasses import dataclass

import pytest

from helpers.container_classes import Branch
from onecopy import SharedDict, SharedList, share
from onecopy.errors import CopyWarning

KIB = 1 << 10


def allocated(read):
    """The most that one of many reads allocates, once each has run twice."""
    for i in [*range(40)] * 2:
        read(i)
    tracemalloc.start()
    try:
        for i in range(40):
            read(i)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def long_tail(keys):
    return {key: [{"id": i} for i in range(9000 // (key + 1) + 1)] for key in range(keys)}


@pytest.mark.parametrize("keys", [40, 128, 129, 3000])
def test_an_index_with_a_long_tail_decodes_one_record(keys):
    index = share(long_tail(keys), exact=True)
    assert allocated(lambda i: index[i][-1]) < 8 * KIB
    assert {type(rows) for rows in index.values()} == {SharedList}
    assert index == long_tail(keys)


COMMON = {
    "set": lambda size: set(range(size)),
    "table": lambda size: {f"w{i}": i for i in range(size)},
    "list": lambda size: [f"w{i}" for i in range(size)],
    "text": lambda size: "ten chars " * size,
    "bytes": lambda size: b"ten bytes " * size,
    "nested": lambda size: {"names": [f"w{i}" for i in range(size)]},
}


@pytest.mark.parametrize("size", [500, 2000, 50_000])
@pytest.mark.parametrize("kind", COMMON)
def test_a_common_object_is_not_decoded_again(kind, size):
    rows = [{"label": i, "common": common} for common in [COMMON[kind](size)] for i in range(1100)]
    rows = share(rows, exact=True)
    assert allocated(lambda i: rows[i]["label"]) < 4 * KIB
    assert type(rows[0]) is dict
    assert rows[7]["common"] == COMMON[kind](size)


def test_many_common_tables_are_lazy_and_one_is_real():
    tables = [COMMON["table"](600) for _ in range(100)]
    rows = [{"label": i, "table": tables[i % 100]} for i in range(2000)]
    for row, classes in zip(rows, [["cat", "dog"] * 200] * 2000, strict=True):
        row["classes"] = classes
    del tables, row, classes
    rows = share(rows, exact=True)
    assert allocated(lambda i: rows[100 + 37 * i]["label"]) < 16 * KIB
    assert type(rows[0]["classes"]) is list
    rows[99]["table"]["w0"] = "edited"
    assert rows[199]["table"]["w0"] == "edited"


@dataclass(eq=False)
class Part:
    number: int
    others: object


def frames(length, make):
    episodes = [make(number=number, others=[]) for number in range(6000 // length)]
    for episode in episodes:
        others_of(episode).extend(make(number=i, others=episode) for i in range(length))
    return [frame for episode in episodes for frame in others_of(episode)]


def others_of(part):
    return part["others"] if isinstance(part, dict) else part.others


@pytest.mark.parametrize("length", [3, 30, 3000])
@pytest.mark.parametrize("make", [dict, Part])
def test_a_frame_comes_without_its_episode(length, make):
    rows = share(frames(length, make), exact=True)
    assert allocated(lambda i: rows[97 * i]) < 8 * KIB
    assert others_of(others_of(rows[length + 1]))[1] is rows[length + 1]


@pytest.mark.parametrize("children", [100, 7000])
def test_a_step_opens_one_child(children):
    root = Part(0, [Part(i, [Part(j, "x" * 50) for j in range(children)]) for i in range(20_000 // children)])
    root = share(root, exact=True)
    assert allocated(lambda i: root.others[1].others[i].number) < 4 * KIB


TREES = {
    "nested dicts": (lambda kids: dict(enumerate(kids)), lambda node: node),
    "nested subclasses": (lambda kids: Branch(enumerate(kids)), lambda node: node),
    "dicts with children": (lambda kids: {"id": 1, "children": kids}, lambda node: node["children"]),
    "subclasses with children": (lambda kids: Branch(children=kids), lambda node: node.children),
}


@pytest.mark.parametrize("kind", TREES)
def test_a_step_in_a_tree_of_containers_opens_one_child(kind):
    make, children = TREES[kind]
    tops = share([make([make([]) for _ in range(100)]) for _ in range(50)], exact=True)
    assert allocated(lambda i: children(tops[i])[i]) < 4 * KIB
    assert tops[7] == make([make([]) for _ in range(100)])


def test_the_heavy_part_of_a_record_is_lazy_and_the_rest_is_real():
    rows = [{"polygon": [[0.5] * 20_000], "words": ["word"] * 10, "small": {"a": [1]}} for _ in range(40)]
    rows[3]["words"] = [f"w{i}" for i in range(100_000)]
    rows = share(rows, exact=True)
    assert [type(part) for part in (rows[3], *rows[3].values())] == [dict, list, SharedList, dict]
    assert [type(part) for part in (rows[4]["polygon"][0], rows[4]["words"])] == [list, list]


def test_a_wide_row_is_real_and_a_table_is_not():
    rows = share([{f"column {i}": 0.5 for i in range(300)}, dict.fromkeys(range(300), 0.5)], exact=True)
    assert list(map(type, rows)) == [dict, SharedDict]


def test_records_that_are_drawn_many_times_stay_real():
    rows = [{"tokens": list(range(300)), "tags": [f"tag {i}"] * 40} for i in range(500)]
    rows = share([(rows[i % 500], rows[i * 7 % 500]) for i in range(9000)] + rows * 20, exact=True)
    assert {type(part) for row in (rows[-1], *rows[5]) for part in (row, *row.values())} == {dict, list}


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: long_tail(129), r"data\[0\] is a long list"),
        (
            lambda: [{"a": a} for a in [COMMON["table"](2000)] for _ in range(1100)],
            r"data\[\d+\] has a large",
        ),
        (lambda: [{"a": a} for a in [COMMON["set"](50_000)] for _ in range(1100)], r'"a"\] is a large set'),
        (lambda: frames(600, dict), r"data\[\d+\] has a large object in common"),
    ],
)
def test_plain_share_says_what_is_slow(make, text):
    with pytest.warns(CopyWarning, match=f"{text}.*add exact=True"):
        share(make())
