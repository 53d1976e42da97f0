"""Equal parts of one process lie on one file, and still behave as two. So do parts that were divided."""

import copy
import gc
import os
import pickle
import random
import resource

import numpy as np
import pytest

from helpers import rank_data
from helpers.memory import MIB, stored_bytes, stored_files
from helpers.processes import sent, through_workers
from helpers.rank_data import COUNT, Holder
from helpers.sample_data import records
from onecopy import load, save, share, unshare, zeros

both_modes = pytest.mark.parametrize("exact", [False, True])


@both_modes
def test_writes_do_not_spread(exact):
    first = share(Holder(x=np.zeros(MIB), y=np.zeros(MIB)), exact=exact)
    first.x[0] = 1
    second = share(np.zeros(MIB), exact=exact)
    first.y[1], second[2] = 2, 3
    assert stored_bytes() < 9 * MIB
    for x, y, z in (first.x, first.y, second), sent((first.x, first.y, second))[1]:
        assert [x[:3].tolist(), y[:3].tolist(), z[:3].tolist()] == [[1, 0, 0], [0, 2, 0], [0, 0, 3]]


def test_edits_do_not_spread():
    first = share(records(COUNT), exact=True)
    size = stored_bytes()
    first[0]["id"] = "first"
    second = share(records(COUNT), exact=True)
    second[1]["id"] = "second"
    assert stored_bytes() == size
    for one, other in (first, second), sent((first, second))[1]:
        assert [row["id"] for row in (*one[:2], *other[:2])] == ["first", 1, 0, "second"]


def test_switching_one_to_exact_leaves_the_other():
    first, second = (share(records(COUNT), exact=False) for _ in range(2))
    share(first, exact=True)[0]["id"] = second[0]["id"] = "edited"
    assert (first[0]["id"], second[0]["id"]) == ("edited", 0)


@both_modes
def test_equal_graphs_have_nodes_of_their_own(exact):
    first = share(rank_data.tree(), exact=exact)
    size = stored_bytes()
    second = share(rank_data.tree(), exact=exact)
    assert stored_bytes() == size
    for one, other in (first, second), sent((first, second))[1], unshare((first, second)):
        assert one.children[0] is not other.children[0]
        assert one.children[0].parent is one
        assert other.children[0].parent is other


def test_writable_memory_never_merges():
    first, second = (share(Holder(counts=zeros(MIB), rows=records(COUNT))) for _ in range(2))
    first.counts += 1
    assert not second.counts.any()


@both_modes
def test_a_merged_part_outlives_its_twin_and_reaches_workers(exact, context, tmp_path):
    first, second = (share(records(COUNT), exact=exact) for _ in range(2))
    del first
    assert through_workers(second, context, sampler=[0, COUNT - 1]) == [second[0], second[-1]]
    save(second, tmp_path / "rows.onecopy")
    assert load(tmp_path / "rows.onecopy") == records(COUNT)


@both_modes
def test_an_overlay_outlives_its_base_and_goes_wherever_a_segment_does(exact, context, tmp_path):
    first, second = (share(rank_data.dict_with_a_seed(seed), exact=exact) for seed in (1, 2))
    assert stored_bytes() < 6 * MIB
    del first
    save(second, tmp_path / "data.onecopy")
    with context.Pool(1) as pool:
        assert pool.apply(ends_of, [second]) == (2, COUNT - 1, 399_999)
    for each in second, unshare(second), load(tmp_path / "data.onecopy"):
        assert ends_of(each) == (2, COUNT - 1, 399_999)
    assert through_workers(Holder(data=second), context)[0]["data"]["seed"] == 2


def ends_of(data):
    return data["seed"], data["rows"][-1]["id"], data["features"][-1]


@both_modes
def test_a_small_part_does_not_keep_a_large_file_alive(exact):
    def build(others):
        rows, more = records(COUNT), records(others)
        rows[-1]["common"] = more[-1]["common"] = {"kind": "a"}  # so both lie in one file
        return Holder(rows=rows, more=more)

    large = share(build(5 * COUNT), exact=exact)
    small = share(build(1), exact=exact)
    del large
    gc.collect()
    assert stored_bytes() < 2.5 * MIB
    assert small.rows == build(1).rows


def test_sets_keep_their_order_where_the_hash_seed_is_the_same():
    words = [f"word {number}" for number in range(30_000)]
    data = Holder(first=set(words), second=set(random.Random(0).sample(words, len(words))))
    orders = list(data.first), list(data.second)
    assert orders[0] != orders[1]
    share(data, exact=True)
    assert (list(data.first), list(data.second)) == orders


def test_many_parts_under_a_low_limit_on_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    data = Holder(**{f"x{number}": np.full(40_000, number) for number in range(30)})
    taken = set(map(int, os.listdir("/proc/self/fd")))
    free = sorted(set(range(len(taken) + 13)) - taken)
    resource.setrlimit(resource.RLIMIT_NOFILE, (free[12], limits[1]))
    try:
        assert share(data).x29[-1] == 29
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(stored_files()) < 12


@both_modes
def test_large_parts_keep_what_they_have_in_common(exact):
    def build():
        common, x, root = {"kind": "a"}, np.arange(float(MIB)), rank_data.tree()
        first, second = records(COUNT), records(COUNT + 1)
        first[-1]["common"] = second[-1]["common"] = common  # met only at the end
        windows = [x[i : i + 200] for i in range(2000)]
        leaves = {i: root.children[i % 4].children[0] for i in range(COUNT * 5)}
        return Holder(first=first, x=x, root=root, second=second, windows=windows, leaves=leaves)

    data = share(build(), exact=exact)
    assert stored_bytes() < 19 * MIB
    assert data.leaves[0].parent.parent is data.root
    whole = data if exact else unshare(data)
    assert whole.first[-1]["common"] is whole.second[-1]["common"]
    data.x[5] = -1
    assert data.windows[2][3] == (-1 if exact else 5)


SHARDS = {
    "strided": lambda rows: rows[1::4],
    "whole": list,
    "reversed": lambda rows: rows[::-1],
    "shuffled": lambda rows: random.Random(0).sample(rows, 5000),
    "with repeats": lambda rows: [rows[7]] * 2 + rows[:5000],
    "with a stranger": lambda rows: [*rows[:5000], {"id": -1}],
}


@both_modes
@pytest.mark.parametrize("cut", SHARDS.values(), ids=SHARDS)
def test_a_shard_behaves_as_the_list_that_it_was(cut, exact, tmp_path):
    def build():
        return Holder(rows=(rows := records(COUNT)), shard=cut(rows))

    plain, data = build(), share(build(), exact=exact)
    index = plain.shard[3]["id"]
    assert stored_bytes() < 2.5 * MIB
    assert sent(data)[0] < 5000
    save(data.shard, tmp_path / "shard.onecopy")
    for shard in data.shard, sent(data.shard)[1], copy.deepcopy(data.shard), load(tmp_path / "shard.onecopy"):
        assert shard == plain.shard
        assert shard[9:2:-3] + shard[:2] == plain.shard[9:2:-3] + plain.shard[:2]
    assert pickle.loads(pickle.dumps(data.shard)) == plain.shard
    unshared = unshare(data)
    assert unshared.shard == plain.shard
    assert unshared.shard is not unshared.rows
    assert unshared.shard[3] is unshared.rows[index]
    share(data, exact=True)
    for each in plain, data:
        each.shard[3]["id"] = "edited"
        each.shard.reverse()
        each.rows.pop(0)
    for each in data, sent(data)[1]:
        assert (each.rows, each.shard) == (plain.rows, plain.shard)
        assert each.shard[-4] is next(row for row in each.rows if row["id"] == "edited")


def test_an_error_names_the_shard():
    data = share(rank_data.strided_shard(0))
    with pytest.raises(TypeError, match=r'dataset.rows or dataset.shard.*keep=\["rows", "shard"\]'):
        data.shard.append(1)


def test_a_held_record_stays_the_one_object():
    data = Holder(rows=records(COUNT))
    edited, dropped, tags = data.rows[1], data.rows[2], data.rows[3]["tags"]
    share(data, exact=True)
    assert data.rows[1] is edited
    edited["tags"].append("late"), tags.clear()
    del edited, dropped, tags
    expected = records(COUNT)
    expected[1]["tags"].append("late"), expected[3]["tags"].clear()
    assert data.rows == expected
    assert sent(data)[1].rows[:5] == expected[:5]


@both_modes
def test_a_set_that_did_not_merge_has_its_order(exact):
    rng = random.Random()
    rows = [{f"tag {rng.random()}" for _ in range(size % 70)} for size in range(2000)]
    orders = [list(members) for members in rows]
    assert [list(members) for members in share(rows, exact=exact)] == orders


def test_a_reduction_may_put_an_object_in_its_state_twice():
    rows = share([Twice([number]) for number in range(2000)], exact=False)
    record = rows[5]
    assert record.first is record.second


@pytest.mark.parametrize("order", [1, -1])
def test_a_reduction_may_lead_to_an_object_that_nothing_shows(order):
    lists = LISTS[:] = [[number] for number in range(2000)]
    record = share([[items, FromTable(items[0])][::order] for items in lists], exact=False)[5][::order]
    LISTS.clear()
    assert record[0] is record[1].items


def test_an_object_among_numbers_stays_one():
    rows = share([[items := [number], [1, items, 2]] for number in range(2000)], exact=False)
    first, (_, second, _) = rows[5]
    assert first is second
    assert items == rows[-1][0]


LISTS = []


class FromTable:
    def __init__(self, number):
        self.number = number

    def __getstate__(self):
        return {"items": LISTS[self.number]}


class Twice:
    def __init__(self, items):
        self.items = items

    def __getstate__(self):
        return {"first": self.items, "second": self.items}
