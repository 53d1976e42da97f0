"""share(dataset): what is swapped in place, and what is left exactly as it is."""

import dataclasses
import mmap
import multiprocessing as mp
import threading
import weakref
from collections import defaultdict
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.compare import assert_same
from helpers.memory import MIB, lies_in_a_segment, stored_bytes
from helpers.optional import HAS_TORCH, optional
from helpers.processes import run_python, sent
from helpers.record_classes import Config, Holder, Point, Sample
from helpers.sample_data import records
from onecopy import OneCopyError, SharedDict, SharedList, share, unshare

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")
utilities = optional("torch.utils.data")


class Rows(utilities.Dataset if HAS_TORCH else object):
    def __init__(self, count):
        self.rows = records(count)
        self.classes = ["cat", "dog"]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def is_shared(value):
    is_stored = type(value) is SharedList or lies_in_a_segment(value)
    return is_stored and sent(value)[0] < 1024


def test_a_dataset_is_changed_in_place():
    dataset = Rows(5000)
    classes, closure = dataset.classes, lambda index: dataset[index]
    assert share(dataset) is dataset
    assert type(dataset.rows) is SharedList
    assert dataset.classes is classes
    assert closure(7) == records(8)[7]
    rows = dataset.rows
    assert share(dataset).rows is rows


def test_nothing_bulky_means_nothing_happens():
    dataset = Rows(10)
    dataset.small = np.zeros(5)
    before = dict(vars(dataset))
    share(dataset)
    assert all(getattr(dataset, name) is value for name, value in before.items())
    assert stored_bytes() == 0


def test_through_torch_wrappers():
    rows, tensors = Rows(5000), utilities.TensorDataset(torch.arange(50_000.0), torch.arange(50_000))
    dataset = utilities.ConcatDataset(
        [utilities.Subset(rows, list(range(0, 5000, 2))), utilities.Subset(rows, [1, 3]), tensors]
    )
    expected = [dataset[i] for i in range(0, len(dataset), 97)]
    share(dataset)
    assert_same([dataset[i] for i in range(0, len(dataset), 97)], expected)
    assert type(dataset.datasets) is list
    assert type(tensors.tensors) is tuple
    assert type(rows.rows) is type(dataset.datasets[0].indices) is SharedList
    assert all(map(is_shared, tensors.tensors))


def test_many_small_datasets_are_bulk_together():
    dataset = share(utilities.ConcatDataset([Rows(100) for _ in range(1500)]))
    assert {type(part.rows) for part in dataset.datasets} == {SharedList}
    assert dataset[149_999] == records(100)[99]
    assert type(dataset.datasets[0].classes) is list


def test_a_list_or_tuple_of_datasets():
    pytest.importorskip("torch")
    given = [Rows(2000), Rows(2000), records(2000)]
    result = share(given)
    assert result[0] is given[0]
    assert type(given[1].rows) is type(result[2]) is SharedList
    assert type(given[2]) is list
    splits = {"train": records(2000)}
    pair = share(Point(splits, np.arange(50_000)))
    assert type(pair) is Point
    assert type(pair.x) is SharedDict
    assert is_shared(pair.y)
    assert type(splits["train"]) is list


def test_through_helpers_of_every_build():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        rows: list

    class Slots:
        __slots__ = ("__rows", "unset")

        def __init__(self):
            self.__rows = records(2000)

        def rows(self):
            return self.__rows

    holder = Holder(
        frozen=Frozen(records(2000)),
        slots=Slots(),
        method=Slots().rows,
        space=SimpleNamespace(index={i: [i] for i in range(2000)}),
        splits={"train": records(2000), "crop": lambda x: x},
        config=Config(rows=records(2000)),
        steps=[Holder(table=((records(2000),), 1))],
        paths=tuple(str(i) for i in range(2000)),
    )
    holder.steps[0].owner = holder
    share(holder)
    found = (
        holder.frozen.rows,
        holder.slots.rows(),
        holder.method(),
        holder.splits["train"],
        holder.config["rows"],
    )
    assert {type(rows) for rows in (*found, holder.steps[0].table[0][0], holder.paths)} == {SharedList}
    assert type(holder.space.index) is SharedDict
    assert type(holder.splits) is dict


def test_reached_twice_is_stored_once():
    rows, array = records(5000), np.zeros(MIB)
    holder = share(Holder(a=rows, b=rows, helper=Holder(c=rows, x=array), y=array))
    assert holder.a is holder.b is holder.helper.c
    assert holder.y is holder.helper.x
    assert stored_bytes() < array.nbytes + MIB // 2


def test_records_that_point_back_find_the_dataset_itself():
    holder = Holder()
    holder.rows = [Sample(i, holder) for i in range(2000)]
    share(holder)
    assert holder.rows[5].parts is holder
    for arrived in (sent(holder)[1], sent(holder.rows)[1][0].parts):
        assert arrived.rows[5].parts is arrived


def test_a_back_pointer_travels_only_with_the_records_that_have_it():
    holder = Holder(rows=records(2000), other=list(range(5000)), lock=threading.Lock())
    holder.rows[0]["owner"] = holder
    assert is_shared(share(holder).other)
    assert holder.rows[0]["owner"] is holder


def test_bulk_spread_over_small_nested_dicts():
    def tree(depth):
        return {f"k{i}": tree(depth - 1) for i in range(16)} if depth else [f"path {i}" for i in range(20)]

    holder = share(Holder(tree=tree(3)))
    assert stored_bytes() > 100_000
    assert holder.tree == tree(3)


class Shard:
    def __init__(self):
        self.rows, self.transform = records(1500), lambda row: row

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.transform(self.rows[index])


def test_lambdas_beside_the_bulk_are_left():
    vocabulary = defaultdict(lambda: -1, {str(i): i for i in range(5000)})
    steps = [{"fn": lambda x: x, "table": np.zeros(MIB)}]
    holder = share(Holder(vocabulary=vocabulary, steps=steps, shards=[Shard() for _ in range(40)]))
    assert type(holder.vocabulary) is SharedDict
    assert holder.vocabulary["unknown"] == -1
    assert is_shared(holder.steps[0]["table"])
    assert type(holder.shards[39].rows) is SharedList


class TestKeep:
    def test_names_at_any_depth(self):
        inner = Rows(2000)
        inner.order = list(range(2000))
        share(utilities.Subset(inner, list(range(2000))), keep=["order"])
        assert type(inner.order) is list
        assert type(inner.rows) is SharedList

    def test_a_dotted_path_and_a_bare_string(self):
        holder = share(Holder(a=Rows(2000), b=Rows(2000)), keep="a.rows")
        assert type(holder.a.rows) is list
        assert type(holder.b.rows) is SharedList

    def test_holds_under_every_name_and_for_views(self):
        helper, array = Rows(2000), np.zeros(MIB)
        holder = Holder(first=helper, view=array[5:], deep=Holder(kept=helper, array=array))
        share(holder, keep=["kept", "array"])
        assert type(helper.rows) is list
        assert holder.deep.array is array
        assert holder.view.base is array

    def test_a_key_of_a_dict(self):
        function, cache = (lambda: 1), []
        shared = share({"rows": records(5000), "fn": function, "cache": cache}, keep=["fn", "cache"])
        assert shared["fn"] is function
        assert shared["cache"] is cache

    def test_a_key_deeper_in_a_dict_and_a_cache(self):
        data = {"part": {"order": [0] * 5000, "rows": records(5000)}, "cache": [None] * 5000}
        shared = share(data, keep="order")
        assert shared["part"]["order"] is data["part"]["order"]
        assert shared["cache"] is data["cache"]

    def test_a_mistake_is_an_error(self):
        dataset = Rows(2000)
        with pytest.raises(ValueError, match="Did you mean 'rows'") as caught:
            share(dataset, keep=["rowz"])
        assert isinstance(caught.value, OneCopyError)
        assert type(dataset.rows) is list
        with pytest.raises(ValueError, match="names of attributes"):
            share(dataset, keep=[dataset.rows])


@pytest.mark.filterwarnings("ignore:share")
def test_what_is_left_exactly_as_it_is(tmp_path):
    block = SharedMemory(create=True, size=MIB)
    cache = [None] * 5000
    cache[:2000] = records(2000)
    with open(tmp_path / "f", "w") as file:
        left = {
            "function": lambda: 1,
            "file": file,
            "lock": threading.Lock(),
            "locks": [threading.Lock() for _ in range(2000)],
            "functions": [lambda: 1 for _ in range(2000)],
            "cache": cache,
            "dict_cache": dict.fromkeys(range(5000)),
            "buckets": [[] for _ in range(5000)],
            "parameters": [torch.nn.Parameter(torch.zeros(5000)) for _ in range(40)],
            "array": mp.Array("d", 50_000),
            "value": mp.Value("i"),
            "over_array": np.frombuffer(mp.RawArray("d", 50_000)),
            "block": block,
            "over_block": np.ndarray(MIB, "u1", block.buf),
            "over_mmap": np.frombuffer(mmap.mmap(-1, MIB)),
            "tensor": torch.zeros(50_000).share_memory_(),
            "over_tensor": torch.zeros(50_000).share_memory_().numpy()[5:],
            "tensors": list(torch.zeros(2000, 9).share_memory_()),
            "own": share(np.zeros(50_000)),
            "memmap": np.memmap(tmp_path / "m", "f4", "w+", shape=50_000),
            "trained": torch.zeros(50_000, requires_grad=True),
            "model": torch.nn.BatchNorm1d(50_000),
        }
        mean = left["model"].running_mean
        holder = share(Holder(rows=records(2000), **left))
    assert type(holder.rows) is SharedList
    assert holder.model.running_mean is mean
    assert [name for name in left if getattr(holder, name) is not left[name]] == []
    del holder, left
    block.close()
    block.unlink()


def test_shared_memory_inside_records_stays_itself():
    counter, value = torch.zeros(1).share_memory_(), mp.Value("i")
    shared = share([{"id": i, "seen": counter, "value": value} for i in range(2000)])
    assert shared[5]["seen"] is counter
    assert shared[5]["value"] is value


def test_unshare_copies_the_holders_and_leaves_the_shared_ones():
    inner = Rows(2000)
    inner.x, inner.function = torch.arange(50_000), lambda: 1
    inner.me = (inner,)
    shared = share(utilities.Subset(inner, [0, 5]))
    plain = unshare(shared)
    assert type(inner.rows) is SharedList
    assert plain.dataset.me[0] is plain.dataset
    assert plain.dataset.function is inner.function
    del shared, inner.rows, inner.x
    assert stored_bytes() == 0
    assert_same(plain.dataset.rows, records(2000))
    assert_same(plain.dataset.x, torch.arange(50_000))


def test_the_result_refers_to_nothing_of_the_original():
    holder = Holder(rows=[Sample(i, np.zeros(3)) for i in range(2000)], x=np.zeros(MIB), t=torch.zeros(MIB))
    holder.head = holder.x[:3]
    originals = [weakref.ref(obj) for obj in (holder.rows[0], holder.rows[-1].parts, holder.x, holder.t)]
    share(holder)
    assert [original() for original in originals] == [None] * 4


@pytest.mark.measures
@pytest.mark.parametrize("kind", ["records", "arrays", "bytes"])
@pytest.mark.parametrize("way", ["rebound", "in a holder", "dropped later"])
@pytest.mark.guards("Patch.GC_CALLBACK")
def test_the_original_goes_back_to_the_system(kind, way):
    full, after = map(int, run_python(SCRIPTS / "original_is_freed.py", kind, way).split())
    assert full > 180
    assert after < 15


def test_sparse_data_that_is_taken_for_a_cache_is_reported():
    dataset = Holder(
        labels=[None, None, {"id": 1}] + [None if row["id"] % 3 else row for row in records(30_000)]
    )
    with pytest.warns(UserWarning, match=r"dataset\.labels .*mostly None"):
        assert type(share(dataset).labels) is list
