"""What is read equals what was shared."""

import datetime as dt
import decimal
import fractions
import json
import pathlib
import re
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from helpers import record_classes as k
from helpers.compare import assert_same
from helpers.memory import MIB, stored_bytes
from helpers.processes import sent
from helpers.sample_data import VALID_JSON, coco_with_crowds, records, tamil_rows
from onecopy import SharedDict, SharedList, share, unshare

text = st.text(st.characters(), max_size=200)
keys = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text | st.binary() | st.dates(),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=1),
    max_leaves=4,
)
leaves = (
    keys
    | st.floats()
    | st.integers(-(2**200), 2**200)
    | st.lists(st.integers(-(2**16), 2**16))
    | st.lists(st.floats(width=32))
    | st.datetimes()
    | npst.arrays(npst.scalar_dtypes(), npst.array_shapes(min_dims=0, min_side=0, max_side=3))
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.sets(keys)
        | st.dictionaries(keys, inner)
        | st.dictionaries(st.sampled_from("abc"), inner)
        | st.dictionaries(text, inner).map(OrderedDict)
        | st.builds(k.Point, inner, inner)
        | st.builds(k.Sample, inner, inner)
    ),
    max_leaves=20,
)


@given(st.lists(values))
def test_lists_round_trip(items):
    shared = share(items)
    assert_same(list(shared), items)
    assert_same(unshare(shared), items)


@given(st.dictionaries(keys, values))
def test_dicts_round_trip(mapping):
    shared = share(mapping)
    assert_same({key: shared[key] for key in mapping}, mapping)
    assert_same(unshare(shared), mapping)


@given(values)
def test_any_value_round_trips_at_the_top(value):
    assert_same(unshare(share(value)), value)


def reordered():
    mapping = OrderedDict(a=1, b=2, c=3)
    mapping.move_to_end("a")
    return mapping


EXAMPLES = [
    *(
        [],
        (),
        {},
        set(),
        frozenset(),
        "",
        b"",
        bytearray(b"ab"),
        range(3),
        slice(1, 2),
        1 + 2j,
        ...,
        NotImplemented,
    ),
    *(
        -0.0,
        float("inf"),
        float("nan"),
        10**5000,
        -(2**63),
        2**63,
        True,
        [True, 1, 1.0],
        [0.0, -0.0],
        [1, 2.0],
    ),
    *(
        "\ud800",
        "a\udc00\U0001f600",
        "\ud83d\ude00" * 50,
        "é" * 200,
        "a" * 127,
        "a" * 128,
        "a" * 99 + "\u2019",
        "\0",
    ),
    *(k.Point(1, [2]), k.Box([1.5]), k.Split.TEST, k.Level.LOW, k.Word.YES, k.Option.A | k.Option.B),
    *(defaultdict(list, a=[1]), reordered(), Counter("hello"), deque([1, 2], 5), SimpleNamespace(a=[1])),
    *(pathlib.Path("/a/b.png"), pathlib.PureWindowsPath("C:/x"), dt.date(2020, 2, 29), dt.timedelta(1, 2, 3)),
    *(
        dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        dt.time(1, 2, fold=1),
        uuid.UUID(int=5),
    ),
    *(decimal.Decimal("1.10"), fractions.Fraction(1, 3), re.compile("a+"), len, json.dumps, k.Sample, np.add),
    *(k.Sample("a", [np.arange(3)]), k.Key("a", 1), k.Slotted(), k.Stateful(3), k.Forwarder([1])),
    *(k.Tags([1, 2]), k.Config(a=1), k.Caseless("Ab"), np.dtype("f4"), object()),
    *(
        np.float32(1.5),
        np.int8(-3),
        np.uint64(2**64 - 1),
        np.bool_(True),
        np.float64(0.1),
        np.longdouble(1) / 3,
    ),
    *(np.complex64(1j), np.str_("é"), np.bytes_(b"x"), np.datetime64("2020-01-01"), np.timedelta64(3, "ms")),
    *(np.longlong(1), np.float16(2), np.array([(1, 2.0)], "i4,f8")[0]),
]


@pytest.mark.parametrize("value", EXAMPLES, ids=lambda value: type(value).__name__)
def test_each_kind_of_value(value):
    items = [value, {"in": value}, {"in": value}, {"in": [value, value]}]
    assert_same(list(share(items)), items)
    assert_same(unshare(share(items)), items)


@pytest.mark.parametrize("edge", [7, 8, 15, 16, 31, 32, 63, 64])
def test_packed_integers_at_each_width(edge):
    for extra in (0, -1):
        for number in (2**edge - 1, 2**edge, -(2**edge), -(2**edge) - 1):
            assert_same(share([[extra, number]])[0], [extra, number])
            assert_same(list(share([extra, number])), [extra, number])


decimals = st.builds(
    lambda digits, places: digits / 10**places, st.integers(-(2**32), 2**32), st.integers(0, 10)
)
short_decimals = st.integers(-2, 70_000).map(lambda digits: digits / 100)


@given(
    st.lists(short_decimals)
    | st.lists(decimals | short_decimals | st.sampled_from([-0.0, 1e-320]), max_size=3)
)
def test_packed_floats_are_exact(numbers):
    assert_same(share([numbers])[0], numbers)
    assert_same(list(share(numbers)), numbers)


def test_coordinates_take_two_bytes_each():
    shared = share([digits / 100 for digits in range(65_536)])
    assert stored_bytes() < 2 * 65_536 + 200
    assert shared[-1] == 655.35


def test_repeated_and_unique_strings_and_shapes():
    items = [
        {
            f"key {i % 3000}": f"label {i % 5000}",
            "same": "a rather long repeated string " * (i % 3),
            f"k{i // 2}": i,
        }
        for i in range(40_000)
    ]
    assert_same(list(share(items)), items)


def test_key_order_differs_between_records():
    items = [{"a": 1, "b": 2}, {"b": 1, "a": 2}, {"a": 1}] * 5
    assert_same(list(share([dict(item) for item in items])), items)


def test_long_values():
    items = ["x" * 3 * MIB, "é\U0001f600" * MIB, "я" * MIB, bytes(range(256)) * 9000, 7**100_000]
    assert list(share(items)) == items


def test_a_record_is_fresh_and_editable():
    shared = share([{"tags": ["a"], "box": np.zeros(3), "by": k.Sample("n")}] * 2)
    record = shared[0]
    record["tags"].append("b")
    record["box"] += 1
    record["by"].name = "m"
    record["new"] = 1
    for again in shared:
        assert_same(again, {"tags": ["a"], "box": np.zeros(3), "by": k.Sample("n")})


def test_identity_and_cycles_inside_a_record():
    loop, inner, ring, parent = [], [1], ([],), k.Sample("parent")
    loop.append(loop)
    ring[0].append(ring)
    parent.parts.append(k.Sample("child", parent))
    got = share([{"loop": loop, "twice": [inner, inner], "ring": ring, "tree": parent}])[0]
    assert got["loop"][0] is got["loop"]
    assert got["twice"][0] is got["twice"][1]
    assert got["ring"][0][0] is got["ring"]
    assert got["tree"].parts[0].parts is got["tree"]


def test_a_weak_reference_back_to_the_record():
    got = share([k.Sample(i) for i in range(2)] + [k.WeakChild.adopted(k.Sample("parent"))])[2]
    assert got.parts[0].parent() is got


def test_a_cycle_can_be_entered_from_any_record():
    parent = k.Sample("parent")
    parent.parts += [k.Sample(i, parent) for i in range(20)]
    shared = share([parent, *parent.parts])
    child = shared[8]
    assert child.name == 7
    assert child.parts.parts[7] is child
    assert len(child.parts.parts) == 20


def test_a_collection_may_contain_itself():
    items = [{"n": 1}]
    items[0]["all"] = items
    shared = share(items)
    assert shared[0]["all"][0]["all"][0]["n"] == 1
    plain = unshare(shared)
    assert plain[0]["all"] is plain


def test_a_part_that_doubles_at_each_level_stays_small():
    part = ["x"]
    for _ in range(100):
        part = [part, part]
    got = share([part])[0]
    for _ in range(100):
        assert got[0] is got[1]
        got = got[0]
    assert got == ["x"]


def test_what_many_records_have_in_common_is_stored_once():
    common, prompt = {"weights": [i / 7 for i in range(1000)]}, "p" * 10_000
    shared = share([{"id": i, "common": common, "prompt": prompt} for i in range(5000)])
    assert stored_bytes() < MIB // 4
    assert shared[4999] == {"id": 4999, "common": common, "prompt": prompt}


def test_more_aliased_records_than_are_remembered():
    items = [[str(i)] for i in range(1_700_000)]
    shared = share({"a": items, "b": items[::-1]})
    assert shared["a"] == items
    assert shared["b"] == items[::-1]


class TestRecordsAndCollections:
    def test_a_few_large_lists_are_all_lazy(self):
        data = {"train": records(5000), "val": records(3), "name": "x", "info": {"year": 2017}}
        shared = share(data)
        assert [type(value) for value in shared.values()] == [SharedList, SharedList, str, SharedDict]
        assert_same(shared["train"][4321], data["train"][4321])
        assert_same(unshare(shared), data)

    def test_a_few_long_lists_are_lazy_however_light(self):
        assert type(share({"labels": [0] * 2000} | dict.fromkeys(range(70), 1))["labels"]) is SharedList
        assert [type(rows) for rows in share([[{}] * 2000, []])] == [SharedList, SharedList]
        assert type(share([[0.5] * 2000, []])[0]) is list

    def test_a_few_lists_of_arrays_are_lazy(self):
        data = {"train": {"images": [np.full(10_000, i) for i in range(50)]}}
        assert type(share(data)["train"]["images"]) is SharedList

    def test_a_long_record_does_not_change_type(self):
        items = records(1000)
        items[800]["box"] = [0.1] * 200_000
        assert_same(list(share(items)), items)

    def test_arrays_and_blobs_do_not_make_a_record_lazy(self):
        items = [
            {"image": np.zeros(MIB), "jpeg": bytes([i]) * MIB, "frames": [np.ones(9000)] * 40}
            for i in range(3)
        ]
        assert_same(list(share(items)), items)

    def test_a_giant_outlier_is_lazy_alone(self):
        items = [[1, "a"] for _ in range(1000)]
        items[500] = list(range(1_000_000))
        shared = share(items)
        assert [type(shared[i]) for i in (499, 500, 501)] == [list, SharedList, list]
        assert shared == items

    def test_large_items_are_all_lazy(self):
        items = [records(2000) for _ in range(4)] + [[]]
        assert {type(item) for item in share(items)} == {SharedList}

    def test_large_instances_keep_their_class_and_have_lazy_members(self):
        items = [k.Sample([i], list(range(30_000 if i % 5 != 4 else 2))) for i in range(40)]
        shared = share(items)
        assert {(type(item), type(item.name), type(item.parts)) for item in shared} == {
            (k.Sample, list, SharedList)
        }
        assert_same(unshare(shared), items)

    def test_a_collection_reached_twice_is_stored_once(self):
        items = records(20_000)
        once = share(items)
        size = stored_bytes()
        del once
        shared = share({"a": items, "b": items})
        assert stored_bytes() < size + 1000
        assert shared["a"] is shared["b"]
        plain = unshare(shared)
        assert plain["a"] is plain["b"]

    def test_what_is_shared_already_is_not_copied(self):
        inner = share(records(20_000))
        size = stored_bytes()
        outer = share({"inner": inner, "again": [inner[5:]]})
        assert share(inner) is inner
        assert outer["inner"] is inner
        assert stored_bytes() < size + 1000
        length, arrived = sent(outer)
        assert length < 1024
        assert arrived["again"][0][0] == inner[5]
        assert_same(unshare(outer), {"inner": records(20_000), "again": [records(20_000)[5:]]})


def test_made_up_coco_annotations():
    data = coco_with_crowds(300)
    shared = share(data)
    assert_same(list(shared["annotations"]), data["annotations"])
    assert_same(unshare(shared), data)


def test_made_up_tamil_text():
    assert_same(list(share(tamil_rows(500))), tamil_rows(500))


def test_made_up_json_documents():
    documents = list(map(json.loads, VALID_JSON))
    assert_same(list(share(documents)), documents)


def test_real_coco_annotations(real_file):
    data = json.loads(real_file("coco_tiny_instances_val2017.json").read_text())
    shared = share(data)
    assert_same(list(shared["annotations"]), data["annotations"])
    assert_same(unshare(shared), data)


def test_real_tamil_text(real_file):
    rows = [json.loads(line) for line in real_file("xcopa_test.ta.jsonl").read_text("utf-8").splitlines()]
    assert_same(list(share(rows)), rows)


def test_every_valid_json_document(real_file):
    documents = [json.loads(path.read_bytes()) for path in real_file("jsontestsuite").glob("*.json")]
    assert len(documents) == 95
    assert_same(list(share(documents)), documents)


class Renamed:
    def __init__(self, make):
        self.make = make

    def __reduce__(self):
        return self.make, (), {"number": 1}


class Doubling:
    def __setstate__(self, state):
        self.number = 2 * state["number"]


class RenamedBack(Renamed, Doubling):
    pass


def make_doubling():
    return Doubling()


def test_the_class_that_is_made_decides_how_its_state_is_set():
    originals = [
        Renamed(Doubling),
        Renamed(make_doubling),
        RenamedBack(SimpleNamespace),
        RenamedBack(make_empty),
    ]
    assert [each.number for each in share(originals)] == [2, 2, 1, 1]


def make_empty():
    return SimpleNamespace()


def test_records_that_lead_back_to_their_collection_have_a_short_repr():
    rows = []
    rows += [{"id": number, "all": rows} for number in range(100)]
    assert len(repr(share(rows))) < 200
