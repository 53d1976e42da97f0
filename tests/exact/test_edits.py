"""Under exact=True edits stick, identity holds, and only what is edited or held takes private memory."""

import copy
import gc
import pickle
import random
import sys
import threading
import tracemalloc
from array import array
from collections import Counter, OrderedDict, defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import onecopy
from helpers.exact_data import (
    COUNT,
    Frozen,
    Holder,
    HookedTree,
    Rotating,
    Sample,
    Tree,
    indexed,
    ledger_size,
    queries,
    tree,
)
from helpers.memory import held, stored_bytes
from helpers.optional import optional
from helpers.processes import sent
from onecopy import SharedDict, SharedList, share, unshare
from onecopy.errors import UnstorableError

torch = optional("torch")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def forget(rows):
    """Read on, so that the store lets go of all that it can."""
    deque(rows[:50], maxlen=0)
    gc.collect()


def saved_and_loaded(obj, folder):
    onecopy.save(obj, folder / "data.onecopy")
    return onecopy.load(folder / "data.onecopy", trust=True, exact=True)


COPIES = {
    "send": lambda obj, _: sent(obj)[1],
    "pickle": lambda obj, _: pickle.loads(pickle.dumps(obj)),
    "deepcopy": lambda obj, _: copy.deepcopy(obj),
    "unshare": lambda obj, _: unshare(obj),
    "save": saved_and_loaded,
}


def test_negatives_rotate():
    shared, plain = share(Rotating(), exact=True), Rotating()
    assert type(shared.queries) is SharedDict
    assert [shared[i] for i in range(12)] == [plain[i] for i in range(12)]


EDITS = {
    "int to float": (lambda: {"x": 1}, "r['x'] = 1.0"),
    "int to bool": (lambda: [1], "r[0] = True"),
    "zero's sign": (lambda: [0.0], "r[0] = -0.0"),
    "address used again": (lambda: [1.5], "r[0] += 1; r[0] += 1"),
    "key order": (lambda: {"a": 1, "b": 1}, "r['a'] = r.pop('a')"),
    "last key's name": (lambda: {"a": 1}, "r['b'] = r.pop('a')"),
    "list in a tuple": (lambda: ("a", [1]), "r[1].append(2)"),
    "set": (lambda: {"s": {1}}, "r['s'].add(2)"),
    "ordered": (lambda: OrderedDict(a=1, b=2), "r.move_to_end('a')"),
    "factory": (lambda: defaultdict(list), "r.default_factory = set"),
    "counter": (lambda: Counter("aab"), "r['a'] += 1"),
    "deque": (lambda: deque([1, 2], 2), "r.append(3)"),
    "bytearray": (lambda: bytearray(b"ab"), "r[0] = 0"),
    "array.array": (lambda: array("i", [1]), "r[0] = 5"),
    "instance": (lambda: Sample(1, []), "r.label = 2"),
    "slots": (lambda: Frozen([]), "r.tags.append(1)"),
    "namespace": (lambda: SimpleNamespace(a=1), "del r.a"),
    "tiny array": (lambda: np.zeros(2), "r += 1"),
    "view of a tiny array": (lambda: {"x": np.zeros(2)}, "r['x'][1:].fill(1)"),
    "larger array": (lambda: np.zeros(100), "r[5] = 1"),
    "array's shape": (lambda: np.zeros(100), "r.resize((2, 50), refcheck=False)"),
    "objects": (lambda: np.array([None, [1]], object), "r[1].append(2)"),
    "masked": (lambda: np.ma.array([1, 2], mask=[0, 1]), "r.mask[0] = True"),
    "tensor": (lambda: torch.zeros(1), "r.add_(1)"),
    "tensor through NumPy": (lambda: {"t": torch.zeros(3)}, "r['t'].numpy()[0] = 1"),
    "tensor's data": (lambda: torch.zeros(4), "r.data = r.view(2, 2)"),
    "tensor's dtype": (lambda: torch.zeros(4), "r.data = r.view(r.int().dtype)"),
    "tensor's requires_grad": (lambda: torch.zeros(3), "r.requires_grad_()"),
    "tensor's shape": (lambda: torch.zeros(3), "r.unsqueeze_(0)"),
}


@pytest.mark.parametrize(("make", "edit"), EDITS.values(), ids=EDITS)
def test_an_edit_sticks_and_a_read_is_dropped(make, edit):
    rows, plain = share([make() for _ in range(100)], exact=True), make()
    forget(rows)
    assert ledger_size(rows) == 0
    exec(edit, {"r": plain})
    exec(edit, {"r": rows[70]})
    forget(rows)
    assert repr(rows[70]) == repr(plain) != repr(rows[71]) == repr(make())


@pytest.mark.parametrize(("make", "edit"), EDITS.values(), ids=EDITS)
def test_an_edit_sticks_in_data_that_was_switched(make, edit):
    rows, plain = share(share([make() for _ in range(100)]), exact=True), make()
    exec(edit, {"r": plain})
    exec(edit, {"r": rows[70]})
    forget(rows)
    assert repr(rows[70]) == repr(plain) != repr(rows[71])


@pytest.mark.parametrize("path", ["['neg']", "['box']", "['box'][1:]"])
def test_a_part_that_outlives_its_record_is_still_part_of_it(path):
    rows = share(queries(), exact=True)
    part = eval(f"rows[70]{path}")
    forget(rows)
    part[0] = -1
    del part
    forget(rows)
    assert eval(f"rows[70]{path}")[0] == -1


def test_a_held_record_is_one_object_by_every_way_to_it():
    data = share(indexed(), exact=True)
    record = data.rows[207]
    forget(data.rows)
    assert record is data.by_id[207] is data.groups[7][2] is data.rows[200:][7] is ([0] + data.rows)[208]  # noqa: RUF005
    pairs = share([(f"{i}.jpg", i) for i in range(9)], exact=True)
    assert pairs[3] is pairs[3]


def test_what_is_attached_to_a_tensor_sticks():
    rows = share([torch.zeros(3) for _ in range(100)], exact=True)
    rows[70].note, rows[71].grad = 1, torch.ones(3)
    forget(rows)
    assert (rows[70].note, rows[71].grad.sum(), ledger_size(rows)) == (1, 3, 2)


def test_nan_is_found_by_identity():
    rows = share([1.5, np.nan, float("nan"), {"x": np.nan}], exact=True)
    assert rows[1] is rows[3]["x"] is np.nan
    assert rows.index(rows[2]) == 2


def test_what_is_neither_edited_nor_held_is_dropped():
    data = share(indexed(), exact=True)
    for start in range(0, COUNT, 100):
        batch = [data.rows[i]["neg"] for i in range(start, start + 100)]
        assert ledger_size(data.rows) <= 400
    del batch
    everything = list(data.rows)
    del everything
    for _ in range(10 * COUNT):
        data.rows[0]
    assert ledger_size(data.rows) < 100


def test_records_with_cycles_are_dropped_without_a_collection():
    rows = share([tree(count=5) for _ in range(5000)], exact=True)
    rows[0].children[0].tags.append("edited")
    kept = rows[1].children[0]
    gc.disable()
    try:
        assert sum(row.value for row in rows) == 0
    finally:
        gc.enable()
    assert ledger_size(rows) < 2500
    assert rows[0].children[0].tags == [1, "edited"]
    assert kept.parent is rows[1]


@pytest.mark.guards("Patch.GC_SWEEP")
def test_a_full_collection_drops_records_that_are_no_longer_held():
    rows = share(queries(), exact=True)
    everything = list(rows)
    del everything
    assert ledger_size(rows) == COUNT
    gc.collect()
    assert ledger_size(rows) == 0


def test_the_memory_goes_when_the_data_does_without_a_collection():
    before = held()
    gc.disable()
    try:
        rows = share(queries(), exact=True)
        rows[0]["id"] = -1
        random.shuffle(rows)
        del rows
        assert held() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make", [queries, lambda: [i * 1000.5 for i in range(COUNT)]], ids=["records", "floats"]
)
@pytest.mark.parametrize(
    "reorder",
    [
        "random.Random(0).shuffle(rows)",
        "np.random.default_rng(0).shuffle(rows)",
        "rows.sort(key=repr, reverse=True)",
        "rows[:] = sorted(rows, key=repr)",
        "rows += rows[::2]; del rows[::3]",
        "rows = [] + rows + [None]",
    ],
)
def test_reordering_costs_an_index_and_decodes_nothing_for_good(make, reorder):
    shared, plain = (
        {"rows": rows, "random": random, "np": np} for rows in (share(make(), exact=True), make())
    )
    exec(reorder, plain)
    exec(reorder, shared)
    gc.collect()
    assert type(shared["rows"]) is SharedList
    is_reassigned = "sorted" in reorder and make is not queries  # numbers have no place to be found by
    assert is_reassigned or len(shared["rows"]._edits().objects()) + ledger_size(shared["rows"]) <= 4
    assert repr(shared["rows"]) == repr(plain["rows"])


def test_an_ordered_dict_moves_entries_without_decoding_them():
    table = share(OrderedDict(enumerate(queries())), exact=True)
    for key in range(COUNT):
        table.move_to_end(key, last=False)
        table[-key - 1] = table.pop(key)
    gc.collect()
    assert (ledger_size(table), table._edits().objects()) == (0, [])
    assert [row["id"] for row in table.values()] == list(range(COUNT))


@pytest.mark.parametrize("exact", [True, False])
def test_adding_in_place_extends_the_plain_list_itself(exact):
    rows = alias = [0]
    rows += share([1, 2], exact=exact)
    assert rows is alias
    assert alias == [0, 1, 2]


@pytest.mark.parametrize("way", COPIES)
def test_edits_and_identity_reach_a_copy_which_is_independent(way, tmp_path):
    data = share(indexed(), exact=True)
    data.rows[0]["neg"].append(data.rows[1]["neg"])
    data.rows[2]["box"] += 1
    data.rows.append({"id": "new"})
    del data.by_id[3]
    data.groups[4].reverse()
    forget(data.rows)
    other = COPIES[way](data, tmp_path)
    assert other.rows[0]["neg"][-1] is other.by_id[1]["neg"]
    assert other.rows[4] is other.groups[4][-1]
    assert (other.rows[2]["box"][0], other.rows[-1], 3 in other.by_id) == (1, {"id": "new"}, False)
    for index in (0, 2, 5, -1):
        other.rows[index]["id"] = "other"
    other.rows[2]["box"] += 1
    other.rows.pop()
    assert [data.rows[index]["id"] for index in (0, 2, 5, -1)] == [0, 2, 5, "new"]
    assert data.rows[2]["box"][0] == 1


def test_a_deep_copy_takes_no_more_shared_memory_and_a_copy_has_the_same_records():
    rows = share(queries(), exact=True)
    size, deep, shallow = stored_bytes(), copy.deepcopy(rows), copy.copy(rows)
    shallow.pop()
    assert (type(deep), stored_bytes(), len(rows)) == (SharedList, size, COUNT)
    assert deep[0] is not rows[0] is shallow[0]


def test_a_short_slice_is_sent_without_the_other_edits():
    rows = share(queries(), exact=True)
    for row in rows:
        row["lock"] = threading.Lock() if row["id"] > 5 else None
    assert [row["lock"] for row in sent(rows[:3])[1]] == [None] * 3


def test_one_attribute_is_sent_without_what_another_holds():
    lock = threading.Lock()
    data = share(Holder(rows=queries(), others=[[lock, i] for i in range(COUNT)]), exact=True)
    assert data.others[5][0] is lock
    assert type(sent(data.rows)[1]) is SharedList


def test_windows_follow_their_volume_until_they_are_copied():
    volume = np.arange(20_000.0)
    data = share(Holder(volume=volume, windows=[volume[i : i + 2] for i in range(COUNT)]), exact=True)
    data.volume -= 1
    data.windows[1][1] = 77
    assert (type(data.windows), data.windows[0][0], data.windows[2][0], volume[2]) == (SharedList, -1, 77, 77)
    windows = copy.deepcopy(data.windows)
    windows[1][1] = 5
    assert (windows[1][1], windows[2][0], volume[2]) == (5, 77, 77)


@pytest.mark.parametrize("switched", [False, True])
@pytest.mark.parametrize("cls", [Tree, HookedTree])
@pytest.mark.parametrize("way", ["send", "deepcopy", "unshare"])
def test_nodes_keep_their_edits(cls, switched, way):
    root = share(share(tree(cls)) if switched else tree(cls), exact=True)
    assert type(root) is not cls
    assert root.children[0].size() == tree(cls).children[0].size()
    first, second, third = root.children
    first.value, second.extra = "new", [1]
    del third.value
    third.tags.append(third.children[0].depth)
    object.__setattr__(second.children[0], "cache", 5)
    del first, second, third
    gc.collect()
    for each in (COPIES[way](root, None), root):
        first, second, third = each.children
        assert (first.value, second.extra, third.tags, second.children[0].cache) == ("new", [1], [3, 2], 5)
        assert "_size" in vars(first.children[0])
        assert not hasattr(third, "value")
        assert first.parent is each
        first.value = "the copy's"


def test_a_walk_over_nodes_holds_none():
    root = share(tree(count=5000), exact=True)
    pending, total = [root], 0
    while pending:
        total += pending[-1].tags[0]
        pending += pending.pop().children
    assert total == sum(range(5000))
    assert len(onecopy._format.lazy.node.handle_of(root).origin.ledger) < 1000


def test_threads_lose_no_edit_and_see_one_object():
    data = share(indexed(), exact=True)
    for row in data.rows[::50]:
        row["marks"] = []
    counts = share(defaultdict(list, {0: []}), exact=True)
    failures = []

    def work(seed):
        rng = random.Random(seed)
        for i in rng.sample(range(COUNT), COUNT):
            data.rows[i]["neg"].append(seed)
            counts[i % 7].append(seed)
            data.groups[rng.randrange(100)]
            data.rows.append(seed)
            if data.by_id[(i + 1) % COUNT] is not data.rows[(i + 1) % COUNT]:
                failures.append(i)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=work, args=(-seed,)) for seed in range(1, 5)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert not failures
    assert all(sorted(row["neg"][4:]) == [-4, -3, -2, -1] for row in data.rows[:COUNT])
    assert len(data.rows) - COUNT == sum(map(len, counts.values())) == 4 * COUNT


class Slow:
    """Its rebuilding waits for another thread's."""

    waits = iter(())

    def __init__(self):
        next(Slow.waits, lambda _: None)(10)


def test_threads_that_decode_a_common_part_at_once_get_one_object():
    onecopy.register(Slow, lambda _: (Slow, ()))
    rows = share((lambda common: [[common, Slow()] for _ in range(2)])([]), exact=True)
    parts, Slow.waits = [], iter([threading.Barrier(2).wait] * 2)
    threads = [threading.Thread(target=lambda i=i: parts.append(rows[i][0])) for i in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert next(Slow.waits, None) is None
    assert parts[0] is parts[1]


@pytest.mark.measures
def test_an_edited_node_that_dies_in_a_cycle_is_opened_anew():
    root = share(Holder(root=tree(count=3000)), exact=True).root
    for turn in range(-20, 0):
        cycle = [root.children[0]] * 2
        cycle[0].value = turn
        cycle.append(cycle)
        del cycle
        gc.collect()
        gc.collect()
        reused = [Holder() for _ in range(99)], [root.children[1]] * 99  # its memory goes to other objects
        assert root.children[0].value == turn != reused[1][0].value


def test_data_that_dies_in_a_cycle_lets_go_of_its_records():
    rows = share([Sample(i, []) for i in range(COUNT)], exact=True)
    cycle = [rows, rows[0], rows[1]]
    cycle.append(cycle)
    ledger, size = rows._handle().origin.ledger, sys.getrefcount(Sample)
    del rows
    gc.collect()  # which puts the ledger before its store, in the order of clearing
    del cycle, ledger
    gc.collect()
    assert sys.getrefcount(Sample) <= size - 2
    assert [row["id"] for row in share(queries(), exact=True)] == list(range(COUNT))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kind", [dict.fromkeys, OrderedDict.fromkeys, set, frozenset])
def test_unshare_replaces_a_holder_that_is_a_key(exact, kind):
    data = Holder(part=Holder(rows=queries()))
    data.keys = kind([1, data.part, (data.part, 2), 3])
    plain = unshare(share(data, exact=exact))
    assert type(plain.part.rows) is list
    assert plain.keys == kind([1, plain.part, (plain.part, 2), 3])
    assert data.keys == kind([1, data.part, (data.part, 2), 3])


@pytest.mark.parametrize("exact", [False, True])
def test_unshare_looks_into_deques_and_arrays_of_objects(exact):
    data = share(Holder(rows=queries()), exact=exact)
    data.recent = deque([1, data.rows], maxlen=5)
    data.cells = np.array([[None, Holder(rows=data.rows)]], object)
    plain = unshare(data)
    assert (type(plain.rows), plain.recent.maxlen) == (list, 5)
    assert plain.recent[1] is plain.cells[0, 1].rows is plain.rows
    assert data.recent[1] is data.cells[0, 1].rows is data.rows


def test_unshare_copies_a_held_tuple_that_leads_to_shared_data():
    data = share(Holder(pairs=[([], i) for i in range(COUNT)]), exact=True)
    data.pairs[2][0].append(data)
    plain, pair = unshare([data, data.pairs[2]])
    assert type(plain.pairs) is list
    assert plain.pairs[2][0][0] is pair[0][0] is plain


def test_unshare_keeps_a_live_object_whole_behind_another_stores_edit():
    config = {"scale": 1}
    inner = share([{"id": i, "config": config} for i in range(COUNT)], exact=True)
    outer = share(queries(), exact=True)
    outer[0]["more"] = inner, inner[5]
    rows, held = unshare(outer)[0]["more"]
    assert rows[0]["config"] is held["config"]


def test_save_says_why_it_cannot_reach_a_node(tmp_path):
    data = share(Holder(root=tree(count=5000)), exact=True)
    data.call = partial(len, data.root)
    with pytest.raises(UnstorableError, match=r"in an object that unshare\(\) does not open"):
        onecopy.save(data, tmp_path / "data.onecopy")


def test_a_dropped_record_may_take_its_store_with_it():
    other = share(queries(), exact=True)
    for _ in range(4):
        gc.collect()
        rows = queries()
        rows[0] |= {"siblings": rows, "parts": [[] for _ in range(600)]}  # so its entry is not reused
        share(rows, exact=True)
        records = rows[0], rows[1], rows[2]
        assert type(records[0]["siblings"]) is SharedList
        del rows, records
        assert [row["id"] for row in other] == list(range(COUNT))


def test_a_finalizer_may_use_the_data_that_dies_with_it():
    class Closing(Holder):
        def __del__(self):
            self.first["id"] = "edited"
            self.rows[1]["id"] = "late"
            list(self.rows[2:])
            saved.append(self.rows)

    saved, rows = [], share(queries(), exact=True)
    data = Closing(rows=rows, first=rows[0])
    data.itself = data
    del data, rows
    gc.collect()
    gc.collect()
    assert [row["id"] for row in saved[0][:3]] == ["edited", "late", 2]


def test_sharing_again_moves_the_edits():
    data = share(indexed(), exact=True)
    tracemalloc.start()
    try:
        for turn in range(3):
            for i in range(COUNT):
                data.rows[i]["neg"].append(turn)
            data.rows.extend({"id": turn} for _ in range(COUNT))
            data.by_id[-turn - 1] = {"id": turn}
            edited = tracemalloc.get_traced_memory()[0]
            assert share(data, exact=True) is data
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < edited / 4
            assert len([line for line in held() if line.startswith("fd")]) <= 2 * 2  # the last patch only
    finally:
        tracemalloc.stop()
    for each in (data, sent(data)[1]):
        assert each.by_id[7]["neg"] == [7, 8, 9, 10, 0, 1, 2]
        assert each.rows[7] is each.by_id[7] is each.groups[7][0]
        assert (each.rows[-1], each.by_id[-2]) == ({"id": 2}, {"id": 1})
    assert sent(data)[0] < 10 * len(data.rows)


def test_sharing_again_moves_a_written_array():
    data = share(Holder(x=np.zeros(100_000), y=np.zeros(100_000)), exact=True)
    data.x += 1
    view, untouched = data.x[5:], data.y
    assert sent(data)[0] > data.x.nbytes
    share(data, exact=True)
    assert sent(data)[0] < 10_000
    view[0] = 7
    assert (data.x[4:7].tolist(), data.y is untouched) == ([1, 7, 1], True)


def test_a_new_list_of_an_exact_stores_records_moves_too():
    data = share(indexed(), exact=True)
    data.odd = [row for row in data.rows if row["id"] % 2] * 2
    share(data, exact=True)
    gc.collect()
    assert (type(data.odd), ledger_size(data.odd), ledger_size(data.rows)) == (SharedList, 0, 0)
    assert data.odd[0] is data.by_id[1]
