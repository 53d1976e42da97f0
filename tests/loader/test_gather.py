"""`batch()` and the native collation give what `default_collate` gives, errors included."""

import contextlib
import random
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import onecopy
from helpers.batch_samples import Pair, assert_same_outcome, samples
from helpers.compare import assert_same
from onecopy._format.batch import stock
from onecopy._format.batch.collate import collate
from onecopy._format.batch.indices import Irregular
from onecopy._loader.fetching.gather import gather

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

STORES = ["fresh", "exact", "ring", "snapshot"]


def stored(rows, store):
    if store in ("fresh", "exact"):
        return onecopy.share(rows, exact=store == "exact")
    ring = onecopy.Ring(len(rows))
    ring.extend(rows[:2] + rows)
    return ring if store == "ring" else ring.snapshot()


def seeds_for(store, count):
    """An exact share searches the heap, which takes a second in a runner that has imported every library."""
    return range(15 if store == "exact" else count)


def one_by_one(rows):
    return lambda indices: default_collate([rows[index] for index in indices])


def some_indices(seed, count=12):
    chance = random.Random(seed)
    return [[chance.randrange(-count, count) for _ in range(size)] for size in (1, 2, 5, 30)]


@pytest.mark.parametrize("store", STORES)
def test_regular_records_are_gathered(store):
    for seed in seeds_for(store, 150):
        rows, plain = stored(samples(seed, 0) * 4, store), samples(seed, 0) * 4
        for indices in some_indices(seed):
            print(seed, indices)
            assert_same_outcome(lambda indices, rows=rows: gather(rows, indices), one_by_one(plain), indices)


@pytest.mark.parametrize("store", STORES)
def test_flawed_records_give_torchs_batch_or_error(store):
    for seed in seeds_for(store, 300):
        rows = stored(samples(seed, 2) * 4, store)
        for indices in some_indices(seed):
            print(seed, indices)
            assert_same_outcome(rows.batch, one_by_one(rows), indices)


@pytest.mark.parametrize("flaws", [0, 1, 3])
def test_the_collation_of_any_samples(flaws):
    for seed in range(600):
        rows = samples(seed, flaws)
        for indices in some_indices(seed):
            print(seed, indices)
            assert_same_outcome(collate, default_collate, [rows[index] for index in indices])


NUMBERS = [
    0,
    1.5,
    True,
    2**53 + 1,
    2**63,
    -(2**63) - 1,
    10**400,
    None,
    "a",
    np.float64(2),
    np.int32(3),
    np.bool_(1),
]


@pytest.mark.parametrize("default", [torch.float32, torch.float64])
def test_each_mix_of_numbers(default):
    rows = onecopy.share([{"n": number} for number in NUMBERS] * 4, exact=False)
    torch.set_default_dtype(default)
    try:
        for first in range(len(NUMBERS)):
            for second in range(len(NUMBERS)):
                assert_same_outcome(rows.batch, one_by_one(rows), [first, second])
                assert_same_outcome(collate, default_collate, [NUMBERS[first], NUMBERS[second]])
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("store", STORES)
def test_any_form_of_indices(store):
    rows = stored([(number, f"row {number}") for number in range(50)], store)
    forms = [
        [],
        [50],
        [-51],
        [2**70],
        [1.0],
        ["1"],
        [None],
        [True, 2],
        [slice(2)],
        [[1]],
        3,
        None,
        "12",
        (3, 1),
    ]
    forms += [
        range(9, 0, -2),
        np.array([4, -2]),
        np.array([4], "u1"),
        np.array([1.5]),
        np.array([[1, 2]]),
        {3: 0},
    ]
    forms += [
        torch.tensor([5, 3]),
        torch.tensor([5], dtype=torch.int32),
        torch.tensor([True]),
        torch.tensor(3),
    ]
    forms += [
        [np.int64(3), torch.tensor(4), 5],
        onecopy.share(list(range(49, 0, -1))),
        {7},
        np.arange(9)[::-2],
    ]
    for indices in forms:
        print(indices)
        assert_same_outcome(rows.batch, one_by_one(rows), indices)
    assert_same(rows.batch(number for number in (2, 1)), one_by_one(rows)([2, 1]))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "make", [lambda n: n * 1000, lambda n: n / 4, lambda n: {"n": n, "x": np.full(2, n)}]
)
def test_slices_and_joined_lists(exact, make):
    def derived(first, second):
        return first[::-3], (first[5:] + second)[3::2], second * 2

    plain = [list(map(make, range(start, start + 60))) for start in (0, 100)]
    for ours, expected in zip(
        derived(*(onecopy.share(list(each), exact=exact) for each in plain)), derived(*plain), strict=True
    ):
        indices = random.Random(0).sample(range(len(expected)), len(expected))
        assert_same(gather(ours, indices), one_by_one(expected)(indices))


def editable():
    box, volume = [1.5, 2.5], np.zeros((60, 80))
    return [
        {
            "id": n,
            "box": box,
            "small": np.ones(2),
            "view": volume[n],
            "t": torch.ones(3),
            "tags": {"a": [n, "x"]},
        }
        for n in range(60)
    ]


EDITS = [
    lambda rows, at: rows[at].update(id=-at),
    lambda rows, at: rows[at]["box"].__setitem__(0, at / 2),
    lambda rows, at: rows[at]["small"].fill(at),
    lambda rows, at: rows[at]["view"].fill(at),
    lambda rows, at: rows[at]["t"].mul_(at),
    lambda rows, at: rows[at].update(t=torch.full((6,), at + 0.5)[::2]),
    lambda rows, at: rows[at]["tags"]["a"].__setitem__(1, f"tag {at}"),
    lambda rows, at: rows[at].update(id=rows[at].pop("id")),
    lambda rows, at: rows.__setitem__(at, rows[0]),
    lambda rows, at: rows.append(dict(rows[at], id=at + 100)),
    lambda rows, at: random.Random(at).shuffle(rows),
    lambda rows, at: [row["id"] for row in rows],
]


@pytest.mark.parametrize("seed", range(8))
def test_edits_are_gathered_with_the_stored_records(seed):
    chance, rows, plain = random.Random(seed), onecopy.share(editable(), exact=True), editable()
    for step in range(40):
        edit, at = chance.choice(EDITS), chance.randrange(60)
        edit(rows, at), edit(plain, at)
        if step == 25:
            rows = onecopy.share(rows, exact=True)  # which moves the edits
        indices = chance.sample(range(len(plain)), 40)
        assert_same(gather(rows, indices), one_by_one(plain)(indices))


@pytest.mark.parametrize("store", STORES)
def test_a_batch_is_independent_and_as_free_as_torchs(store):
    rows = stored([(torch.ones(100), np.ones(3), 1) for _ in range(40)], store)
    for part in rows.batch([0, 1]):
        assert part.data_ptr() % 64 == 0
        part.zero_().resize_(500)
    assert all(part.all() for part in rows.batch([0, 1]))


def test_no_object_is_made_for_a_record_or_a_number():
    rows = onecopy.share([{"id": n + 999, "at": (n / 3, np.ones(2))} for n in range(20_000)], exact=True)
    indices = np.arange(20_000)
    rows.batch([0])
    tracemalloc.start()
    rows.batch(indices)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(rows)  # a record takes over 500 bytes
    assert len(rows._handle().origin.ledger) == 0


def test_other_threads_run_during_a_large_copy():
    rows, ticks, stop = (
        onecopy.share([np.ones(1 << 20) for _ in range(8)], exact=False),
        [0],
        threading.Event(),
    )
    rows.batch([0])

    def tick():
        while not stop.wait(0.0001):
            ticks[0] += 1

    thread = threading.Thread(target=tick)
    thread.start()
    before = ticks[0]
    rows.batch(list(range(8)) * 4)
    during = ticks[0] - before
    stop.set(), thread.join()
    assert during > 3


def test_large_rows_are_copied_by_torchs_threads(monkeypatch):
    plain = [(np.full((400, 400), n), torch.full((400, 400), n).T) for n in range(3)]
    monkeypatch.setattr(stock, "has_threads", lambda: True)
    assert_same(gather(plain, [2, 0, 1]), one_by_one(plain)([2, 0, 1]))


def test_keys_in_many_orders_are_not_searched_for():
    keys, chance = [f"k{n}" for n in range(60)], random.Random(0)
    rows = onecopy.share([dict.fromkeys(chance.sample(keys, 60), n) for n in range(40)], exact=False)
    with pytest.raises(Irregular):
        gather(rows, range(40))
    assert_same_outcome(rows.batch, one_by_one(rows), range(40))


def test_deep_and_cyclic_records():
    deep, cyclic = 1, []
    for _ in range(100):
        deep = {"in": deep}
    cyclic.append(cyclic)
    rows = onecopy.share([deep, cyclic] * 20, exact=False)
    assert_same(rows.batch([0, 2]), default_collate([deep, deep]))
    with pytest.raises(RecursionError):
        rows.batch([1])


def test_channels_last_volumes_keep_their_layout():
    plain = [torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last) for _ in range(40)]
    assert_same_outcome(onecopy.share(list(plain), exact=False).batch, one_by_one(plain), [0, 1])


class Sample:
    pass


@pytest.mark.guards("Probe.COLLATE_RULES")
@pytest.mark.parametrize(
    "key",
    [
        int,
        bool,
        float,
        str,
        dict,
        tuple,
        Pair,
        type(None),
        np.float32,
        np.ndarray,
        torch.Tensor,
        Sample,
        object,
    ],
)
def test_a_registered_function_is_called_as_torch_calls_it(key, monkeypatch):
    record = {"a": 1, "b": True, "c": 0.5, "d": ("s", np.float32(1)), "e": Pair(np.ones(1), torch.ones(1))}
    rows = onecopy.share(
        [record | ({"f": None} if key is type(None) else {}) for _ in range(40)], exact=False
    )
    assert stock.has_stock_rules()
    monkeypatch.setitem(default_collate_fn_map, key, lambda batch, collate_fn_map: repr(batch))
    assert_same_outcome(rows.batch, one_by_one(rows), [0, 1])
    assert_same(collate([rows[0]]), default_collate([rows[0]]))
    assert stock.has_stock_rules() == (key in (Pair, type(None), Sample))


def test_a_registered_class_that_looks_at_values(monkeypatch):
    class HasWords(type):
        def __instancecheck__(cls, value):
            return type(value) is list and "word" in value

    monkeypatch.setitem(
        default_collate_fn_map, HasWords("Words", (), {}), lambda batch, collate_fn_map: "claimed"
    )
    rows = onecopy.share([{"id": n, "text": [["word", "other"][n % 2]]} for n in range(40)], exact=False)
    for indices in [0, 1], [1, 0]:
        assert_same_outcome(rows.batch, one_by_one(rows), indices)
        assert_same_outcome(collate, default_collate, [rows[index] for index in indices])
    assert [batch["text"] for batch in onecopy.DataLoader(rows, batch_sampler=[[0], [1]])] == [
        "claimed",
        [("other",)],
    ]
    assert stock.has_stock_rules()
    assert gather(rows, [1, 0])["text"] == [("other", "word")]


@pytest.mark.guards("Probe.QUICK_EMPTY")
@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("meta"), contextlib.nullcontext])
def test_torchs_modes(mode):
    rows = onecopy.share([(n, torch.ones(2), np.ones(2)) for n in range(40)], exact=False)
    with mode():
        ours, expected = rows.batch([0, 1]), one_by_one(rows)([0, 1])
    assert [(each.device, each.is_inference()) for each in ours] == [
        (e.device, e.is_inference()) for e in expected
    ]
    assert stock.empty_strided is not stock._empty_strided


def test_a_lost_edit_is_told_at_the_next_batch():
    rows = onecopy.share([{"id": n} for n in range(2000)])
    rows[3]["id"] = -1
    with pytest.warns(Warning, match="edit"):
        rows.batch([3])


def test_a_view_whose_array_was_written_to_is_told():
    holder = Sample()
    holder.whole = np.zeros((2000, 50))
    holder.rows = [{"x": row} for row in holder.whole]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        onecopy.share(holder)
    holder.whole += 1
    with pytest.warns(Warning, match="view"):
        holder.rows.batch([3, 4])
