"""SharedList and SharedDict do what a read-only list and dict do."""

import copy
import datetime as dt
import io
import operator
import pathlib
import pickle
import random
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import record_classes as k
from helpers.compare import assert_same
from helpers.optional import HAS_TORCH, optional
from helpers.processes import run_script, sent
from helpers.sample_data import records
from onecopy import OneCopyError, SharedDict, SharedList, share, unshare

torch = optional("torch")

bound = st.none() | st.integers(-30, 30) | st.sampled_from([-(10**30), 10**30])
slices = st.builds(slice, bound, bound, bound.filter(lambda step: step != 0))
small_lists = st.lists(st.integers(0, 3), max_size=20) | st.lists(st.sampled_from(["a", "b"]), max_size=20)


@given(small_lists, small_lists, slices, slices)
def test_slices_and_sums_match_a_list(left, right, first, second):
    a, b = share(left), share(right)
    for got, expected in [
        (a[first], left[first]),
        (a[first][second], left[first][second]),
        ((a[first] + b)[second] + a, (left[first] + right)[second] + left),
        ((2 * a)[first], (2 * left)[first]),
    ]:
        assert type(got) is SharedList
        assert list(got) == unshare(got) == list(sent(got)[1]) == expected
        assert list(reversed(got)) == expected[::-1]


@given(st.lists(st.integers(0, 2), max_size=3), st.lists(st.integers(0, 2), max_size=3))
def test_comparisons_match_a_list(left, right):
    for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        expected = compare(left, right)
        assert compare(share(left), right) == compare(left, share(right)) == expected
        assert compare(share(left), share(right)) == expected


def test_list_reading():
    plain = records(10)
    shared = share(plain)
    for index in (3, -1, True, np.int64(-2), np.uint8(4), np.array(5), torch.tensor(6)):
        assert shared[index] == plain[index]
    assert shared[np.int64(1) : torch.tensor(4)] == plain[1:4]
    assert plain[4] in shared
    assert 4 not in shared
    assert (shared.index(plain[4]), shared.index(plain[8], -3), shared.count(plain[4])) == (4, 8, 1)
    assert_same(shared + [1], [*plain, 1])  # noqa: RUF005
    assert_same([1] + shared, [1, *plain])  # noqa: RUF005
    assert shared != tuple(plain)
    assert shared
    assert not share([])
    assert random.Random(0).sample(shared, 3) == random.Random(0).sample(plain, 3)
    assert np.array(share([[1, 2], [3, 4]])).tolist() == torch.tensor(share([[1, 2], [3, 4]])).tolist()
    assert isinstance(shared, Sequence)
    assert SharedList[int].__origin__ is SharedList
    match shared:
        case [first, *_]:
            assert first == plain[0]
        case _:
            pytest.fail("not matched as a sequence")


def test_joining_slices_in_a_loop_builds_no_chain():
    rotated = share([1, 2, 3])
    for _ in range(100_000):
        rotated = rotated[1:] + rotated[:1]
    assert sent(rotated)[1] == [2, 3, 1]


def test_torch_takes_a_slice_as_a_list():
    pytest.importorskip("torch", "2.13", "older releases refuse it before they ask its class")
    frames = share([torch.full((2,), i) for i in range(9)])
    assert torch.stack(frames[2:4]).tolist() == [[2, 2], [3, 3]]
    assert len(torch.cat(tensors=frames)) == 18
    assert torch.arange(9)[share([1, 4])].tolist() == [1, 4]


def test_list_errors():
    shared = share(records(10))
    for index in (10, -11):
        with pytest.raises(IndexError, match=f"index {index} .* 10 items"):
            shared[index]
    with pytest.raises(IndexError):
        shared[10**30]
    for index in ("a", 1.0, None, [1], np.array([1, 2])):
        with pytest.raises(TypeError):
            shared[index]
    with pytest.raises(ValueError, match="not in"):
        shared.index(1)
    with pytest.raises(TypeError, match="unhashable"):
        hash(shared)


def test_an_instance_that_was_never_opened_is_empty():
    assert list(SharedList.__new__(SharedList)) == list(SharedDict.__new__(SharedDict)) == []
    assert unshare(SharedList.__new__(SharedList)) == []
    assert unshare(SharedDict.__new__(SharedDict)) == {}
    assert SharedDict.__new__(SharedDict).get(1) is None


def test_a_long_tuple_stays_like_a_tuple():
    plain = tuple(f"path {i}" for i in range(2000))
    shared = share(plain)
    assert type(shared) is SharedList
    assert shared == plain
    assert shared != list(plain)
    assert hash(shared) == hash(plain)
    assert_same(unshare(shared[:5]), plain[:5])
    assert_same(pickle.loads(pickle.dumps(shared)), plain)


def test_dict_reading():
    plain = {f"k{i}": record for i, record in enumerate(records(50))}
    shared = share(plain)
    assert shared == plain
    assert plain == shared
    assert shared == share(dict(reversed(plain.items())))
    assert shared != {**plain, "k1": 0}
    assert shared != {}
    assert shared != list(plain)
    assert (shared.get("k3"), shared.get("no"), shared.get("no", 5)) == (plain["k3"], None, 5)
    assert "k3" in shared
    assert "no" not in shared
    assert len(shared) == 50
    for view in ("keys", "values", "items"):
        got, expected = getattr(shared, view)(), getattr(plain, view)()
        assert list(got) == list(expected)
        assert list(reversed(got)) == list(reversed(expected))
        assert len(got) == 50
        assert next(iter(expected)) in got
        assert ("no", 1) not in got
    assert shared.keys() & {"k1", "no"} == {"k1"}
    assert shared.keys() == plain.keys()
    assert_same(shared | {"x": 1}, plain | {"x": 1})
    assert_same({"x": 1} | shared, {"x": 1} | plain)
    assert dict(shared) == {**shared} == plain
    assert isinstance(shared, Mapping)
    with pytest.raises(KeyError) as caught:
        shared[1, 2]
    assert caught.value.args == ((1, 2),)
    with pytest.raises(TypeError, match="unhashable"):
        shared[[1]]


UTC2 = dt.timezone(dt.timedelta(hours=2))
EQUAL_KEYS = [
    [1, 1.0, True, np.int64(1), np.float32(1), np.bool_(True), Fraction(1), 1 + 0j, k.Level.LOW],
    [0.5, np.float16(0.5), Fraction(1, 2), Decimal("0.50")],
    [-1, -1.0, Decimal(-1)],
    [-2],
    [2**64, float(2**64)],
    [0, -0.0, False],
    ["yes", np.str_("yes"), k.Word.YES],
    ["é" * 200],
    [b"yes", np.bytes_(b"yes")],
    [None],
    [(1, "a"), (1.0, "a"), k.Point(np.int8(1), "a")],
    [frozenset({1, "a"}), frozenset({"a", 1.0})],
    [pathlib.Path("a/b"), pathlib.PurePosixPath("a//b/")],
    [pathlib.Path("A/B")],
    [dt.date(2020, 1, 1)],
    [dt.datetime(2020, 1, 1)],
    [dt.datetime(2020, 1, 1, tzinfo=dt.timezone.utc), dt.datetime(2020, 1, 1, 2, tzinfo=UTC2)],
    [dt.timedelta(1), dt.timedelta(hours=24)],
    [uuid.UUID(int=7)],
    [k.Split.TRAIN],
]
UNSTABLE_KEYS = [
    [k.Key("a", 1)],
    [int],
    [(k.Key("a", 1), 2)],
    [range(3)],
    [np.datetime64("1999")],
    [torch.int8 if HAS_TORCH else np.int8],
    [...],
]


@pytest.mark.parametrize("groups", [EQUAL_KEYS, EQUAL_KEYS + UNSTABLE_KEYS], ids=["stable", "mixed"])
def test_equal_keys_find_the_same_entry(groups):
    for stored in range(10):
        shared = share({group[stored % len(group)]: number for number, group in enumerate(groups)})
        for number, group in enumerate(groups):
            assert [shared[key] for key in group] == [number] * len(group)
        assert not any(key in shared for key in (2, "no", (1, "b"), object(), float("nan"), k.Key("b", 1)))


def test_a_key_with_its_own_equality_finds_plain_keys():
    assert share({"abc": 1})[k.Caseless("ABC")] == 1
    assert share({k.Caseless("ABC"): 1})["abc"] == 1


def test_a_large_dict_finds_every_key_and_no_other():
    shared = share({key: i for i in range(100_000) for key in (i << 20, f"{i}")})
    assert all(shared[i << 20] == shared[f"{i}"] == i for i in range(100_000))
    assert not any(i in shared or f"-{i}" in shared for i in range(1, 100_000))


def test_kinds_of_dict_keep_their_behaviour():
    lists, counts, ordered = defaultdict(list, a=[1]), Counter("aab"), OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    shared = share(lists)
    assert shared["no"] == []
    assert "no" not in shared
    assert shared.get("no") is None
    assert len(shared) == 1
    assert share(counts).total() == 3
    assert sorted(share(counts).elements()) == ["a", "a", "b"]
    assert share(counts)["z"] == 0
    assert share(counts).most_common(1) == [("a", 2)]
    assert share(ordered) == ordered
    assert share(ordered) != OrderedDict(a=1, b=2)
    assert share(ordered) == {"a": 1, "b": 2}
    for plain in (lists, counts, ordered):
        for editable in (
            unshare(share(plain)),
            share(plain).copy(),
            pickle.loads(pickle.dumps(share(plain))),
        ):
            assert_same(editable, plain)


LIST_WRITES = "x[0] = 1; x[:] = []; del x[0]; x += [1]; x *= 2; x.append(1); x.extend([]); x.insert(0, 1); x.pop(); x.remove(1); x.clear(); x.sort(); x.reverse(); random.shuffle(x)"  # noqa: E501
DICT_WRITES = "x[0] = 1; del x[1]; x |= {}; x.update(a=1); x.pop(1); x.popitem(); x.clear(); x.setdefault(1)"


@pytest.mark.parametrize(
    ("plain", "writes"), [([1, 2], LIST_WRITES), ({1: 2}, DICT_WRITES)], ids=["list", "dict"]
)
def test_writing_raises_and_names_the_remedies(plain, writes):
    shared = share(plain)
    for statement in writes.split("; "):
        with pytest.raises(TypeError, match=r"keep=.*unshare") as caught:
            exec(statement, {"x": shared, "random": random})
        assert isinstance(caught.value, OneCopyError)
    assert shared == plain


def test_repr_is_short_and_inert():
    long = ["\x1b[2J" + "x" * 10_000] * 10_000
    for shared in (share(long), share(dict.fromkeys(range(9000), long[0])), share(records(9))):
        assert len(repr(shared)) < 200
        assert repr(shared).isprintable()
        assert f"len={len(shared)}" in repr(shared)


def test_copies():
    shared = share(records(5))
    assert copy.deepcopy({"x": shared})["x"] is shared
    editable = shared.copy()
    editable.append(1)
    assert_same(editable, [*records(5), 1])


def test_pickle_and_torch_save_write_values(tmp_path):
    data = {"rows": records(5000), "x": np.arange(20_000), "t": torch.arange(20_000)}
    holder = share(k.Holder(**data))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([share(data), holder.x]))
    buffer = io.BytesIO()
    torch.save(vars(holder), buffer)
    assert b"onecopy" not in buffer.getvalue()
    assert_same(torch.load(io.BytesIO(buffer.getvalue()), weights_only=False), data)
    script = """
        import pickle, sys
        data, x = pickle.load(open(sys.argv[1], "rb"))
        print(type(data["rows"]).__name__, data["rows"][-1]["id"], x[-1], "onecopy" in sys.modules)
    """
    assert run_script(tmp_path, script, tmp_path / "a.pkl").split() == ["list", "4999", "19999", "False"]


def test_threads_read_at_once():
    plain = {
        k.Key("k", i): k.Sample(i, [np.full(9000 if i % 50 == 0 else 3, i), "same"]) for i in range(2000)
    }
    shared = share(plain)

    def check(seed):
        for key in random.Random(seed).sample(list(plain), 2000):
            assert_same(shared[key], plain[key])
        return True

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(check, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_default_collation_accepts_lazy_items():
    shared = share([{"x": list(range(20_000)), "y": i} for i in range(2)])
    batch = torch.utils.data.default_collate(list(shared))
    assert type(shared[0]) is SharedDict
    assert batch["y"].tolist() == [0, 1]
    assert len(batch["x"]) == 20_000
