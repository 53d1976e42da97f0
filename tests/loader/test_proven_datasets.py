"""A dataset is gathered only where its code proves that to be the same. Anywhere else, that code runs."""

import random
import threading
from collections import OrderedDict, defaultdict
from functools import wraps

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset, default_collate
from torch.utils.data import DataLoader as StockLoader

import onecopy
from helpers.batch_samples import assert_same_outcome, outcome, samples
from helpers.compare import assert_same
from onecopy._loader.fetching import fetcher
from onecopy._loader.fetching.gather import gather

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

COUNT = 1500  # so that every list moves


class Base:
    source = "train"

    def __init__(self):
        rng = np.random.default_rng(0)
        self.x, self.y = rng.random((COUNT, 12), np.float32), rng.integers(9, size=COUNT)
        self.t, self.order = (
            torch.arange(COUNT * 6.0).view(3, 2, COUNT).permute(2, 0, 1),
            rng.permutation(COUNT),
        )
        self.names, self.labels = [f"name {n}" for n in range(COUNT)], list(range(COUNT))
        self.rows = [
            {"id": n, "x": self.x[n].copy(), "pair": (n / 2, f"p{n}"), "other": {n}} for n in range(COUNT)
        ]
        self.pairs = [(np.full(2, n), n) for n in range(COUNT)]
        self.parts, self.by_id = {"train": self.x + 1, "test": None}, {n: (n, "v") for n in range(COUNT)}
        self.words, self.width, self.both = np.array(self.names), 3, (self.x * 2, self.y * 2)
        self.inner = TensorDataset(self.t, torch.arange(COUNT))

    def __len__(self):
        return COUNT


def dataset_with(body, base=Base):
    scope = {"np": np, "torch": torch}
    exec("def __getitem__(self, i):\n    " + body.replace("; ", "\n    "), scope)
    return type("Made", (base,), {"__getitem__": scope["__getitem__"]})()


PROVEN = [
    "return self.x[i]",
    "return self.x[i], self.y[i]",
    "return [self.t[i], self.labels[i], self.names[i], self.words[i]]",
    "'A docstring.'; x = self.x[i]; y = self.y[i]; return {'x': x, 'y': y, 'again': x}",
    "return {'a': (self.names[i], {'b': self.names[i]}), self.source: i, 'same': (1, self.source, 0.5)}",
    "return {" + ", ".join(f"'k{n}': self.y[i]" for n in range(40)) + "}",
    "return " + ", ".join(["self.y[i]"] * 40),
    "row = self.rows[i]; return row['x'], row['pair'][-1], row['id']",
    "x, y = self.pairs[i]; return y, x",
    "return self.pairs[self.order[i]], self.by_id[self.labels[i]]",
    "return self.x[i, :-1], self.x[i, -1], self.x[i][: self.width], self.t[i, ..., 0], self.t[i][1][1]",
    "return self.parts['train'][i], self.parts[self.source][i], self.both[1][i]",
    "x, y = self.both; return x[i], y[i]",
    "a, b = self.inner[i]; return b, a, self.inner.tensors[1][i]",
]
UNPROVEN = [
    "return self.x[i] * 2",
    "return torch.tensor(self.y[i])",
    "return self.x[i + 0]",
    "return self.x[i] if i else self.x[1]",
    "self.last = i; return self.x[i]",
    "self.y[i] = 3; return self.y[i]",
    "return self.x[i:][0]",
    "return self.x[i].T, self.x[i].size",
    "return self.names[i][:2]",
    "return self.words[i][:2]",
    "return self.x[i, [0, 2]]",
    "return self.x[i, None]",
    "return self.x[0, self.y[i]]",
    "return {self.source: self.x[i], i: 1}",
    "return (5, 6, 7, 8, 9, 1, 2, 3, 4)[self.y[i]]",
    "return self.rows[i]",
    "return self.rows[i]['absent']",
    "return self.absent[i]",
    "return self.x[i], None",
    "unused = self.both[i]; return self.x[i]",
    "x, y, z = self.pairs[i]; return x",
    "return self.x[i, 12]",
    "yield self.x[i]",
]


def batches_of(cls, dataset, **options):
    torch.manual_seed(0)
    batches = iter(cls(dataset, **{"batch_size": 500, "shuffle": True} | options))
    return [outcome(next, batches) for _ in range(4)], torch.rand(1)


def shared(dataset, mode):
    return dataset if mode is None else onecopy.share(dataset, exact=mode)


@pytest.mark.parametrize("mode", [None, False, True])
@pytest.mark.guards("Patch.TORCH_FETCHER")
@pytest.mark.guards("Patch.LOADER_ITERATOR")
def test_code_that_only_indexes_is_gathered(mode, monkeypatch):
    expected = [batches_of(StockLoader, dataset_with(body)) for body in PROVEN]
    monkeypatch.setattr(fetcher, "_stock_fetch", None)
    for body, batches in zip(PROVEN, expected, strict=True):
        print(body)
        assert_same(batches_of(onecopy.DataLoader, shared(dataset_with(body), mode)), batches)


@pytest.mark.parametrize("mode", [None, False])
def test_any_other_code_runs(mode):
    for body in UNPROVEN:
        print(body)
        dataset = shared(dataset_with(body), mode)
        with pytest.raises(Exception):  # noqa: B017  any error declines
            gather(dataset, [1, 2, 3])
        assert_same(batches_of(onecopy.DataLoader, dataset), batches_of(StockLoader, dataset_with(body)))


def noisy():
    return np.random.default_rng(torch.randint(99, ()).item()).random((COUNT, 2))


class ByProperty(Base):
    noise = property(lambda self: noisy())


class ByHook(Base):
    def __getattr__(self, name):
        return noisy() if name == "noise" else object.__getattribute__(self, name)


class Intercepting(Base):
    noise = np.zeros(COUNT)

    def __getattribute__(self, name):
        return noisy() if name == "noise" else object.__getattribute__(self, name)


def holding(cls, contents):
    subclass = type("Noisy", (cls,), {"__getitem__": lambda self, index: torch.rand(1)})
    noise = contents.view(subclass) if cls is np.ndarray else subclass(contents)
    return type("Holder", (Base,), {"noise": noise})


class Batched(Base):
    noise = np.zeros(COUNT)

    def __getitems__(self, indices):
        return [torch.rand(1) for _ in indices] if type(indices) is list else None


class Filling(Base):
    def __init__(self):
        self.noise = defaultdict(lambda: torch.rand(1))


@pytest.mark.parametrize(
    "base",
    [
        *(ByProperty, ByHook, Intercepting, Batched, Filling),
        *(
            holding(cls, contents)
            for cls, contents in [(list, [0] * COUNT), (OrderedDict, {}), (np.ndarray, noisy())]
        ),
    ],
)
@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: Subset(each, range(40))])
def test_code_behind_an_attribute_runs_for_each_sample(base, wrap):
    ours, stock = (
        batches_of(cls, wrap(dataset_with("return self.noise[i]", base)), batch_size=4)
        for cls in (onecopy.DataLoader, StockLoader)
    )
    assert_same(ours, stock)


def test_a_decorator_is_not_looked_through():
    dataset = dataset_with("return self.y[i]")
    inner = type(dataset).__getitem__
    type(dataset).__getitem__ = wraps(inner)(lambda self, i: inner(self, i) + 100)
    assert next(iter(onecopy.DataLoader(dataset, 9))).min() >= 100


def test_a_dataset_may_change_between_two_batches():
    dataset = dataset_with("return self.y[i]")
    batches = iter(onecopy.DataLoader(dataset, 2))
    next(batches)
    dataset.y = np.arange(COUNT)
    assert next(batches).tolist() == [2, 3]
    dataset.y[4] = -1
    assert next(batches).tolist() == [-1, 5]
    type(dataset).__getitem__ = lambda self, i: -i
    assert next(batches).tolist() == [-6, -7]


def test_each_kind_of_array(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(40.0).reshape(20, 2))
    table = np.arange(20 * 24).reshape(20, 2, 3, 4)
    arrays = [
        table.astype(dtype)
        for dtype in ["?", "i1", "u1", "u2", "u8", "Q", "f2", "g", "c8", ">i4", "U3", "S3", "O", "M8[D]"]
    ]
    arrays += [
        np.asfortranarray(table),
        table[::-1],
        table[:, ::-1],
        table[:, :0],
        np.load(tmp_path / "a.npy", "r"),
    ]
    arrays += [
        np.zeros(20, "i1,f4")["f1"],
        np.zeros(20, "i1,2f4")["f1"],
        np.ma.array(table),
        np.matrix(table[:, 0, 0]),
    ]
    arrays += [each[(slice(None), *[0] * (each.ndim - 1))] for each in arrays if each.size]
    images = np.arange(20 * 60 * 60 * 3).reshape(20, 60, 60, 3)
    arrays += [images[:, :size].astype(dtype).transpose(0, 3, 1, 2) for size in (9, 60) for dtype in "BeD"]
    arrays += [np.full(20, 255, np.uint8).view(bool)]
    whole = torch.arange(20 * 120.0).view(20, 2, 3, 4, 5)
    arrays += [
        whole[:, 0].contiguous(memory_format=torch.channels_last),
        whole.permute(0, 1, 4, 2, 3),
        whole.bfloat16(),
    ]
    arrays += [
        whole.contiguous(memory_format=torch.channels_last_3d),
        whole[:1].expand(20, -1, -1, -1, -1),
        whole > 5,
    ]
    arrays += [
        whole.clone().requires_grad_(),
        (whole * 1j).conj(),
        (whole * 1j).conj().imag,
        whole[:, 0, 0].to_sparse(),
    ]
    for array in arrays:
        print(repr(array)[-60:])
        for indices in [3, -1, 3], [20]:
            ours, stock = (cls(array, batch_sampler=[indices]) for cls in (onecopy.DataLoader, StockLoader))
            assert_same(outcome(list, ours), outcome(list, stock))


def composed(seed, mode):
    """Subsets and concatenations, of datasets whose samples mostly agree."""
    chance = random.Random(seed)
    flaws = chance.choice([0, 0, 1])

    def leaf():
        count, start = chance.choice([3, 40]), chance.randrange(1000)
        x, y = torch.arange(start, start + count * 2.0).view(count, 2), torch.arange(count)
        if seed % 2:
            return shared(samples(seed, flaws, count), mode)
        rows = [(x[n].clone(), y[n].clone()) for n in range(count)]
        odd = [TensorDataset(x.double(), y), [(x[0], 1)] * 3, TensorDataset(x)] * flaws
        return shared(chance.choice([TensorDataset(x, y), rows, *odd]), mode)

    def tree(depth):
        if depth == 0:
            return leaf()
        if chance.random() < 0.5:
            return ConcatDataset([tree(chance.randrange(depth)) for _ in range(chance.choice([1, 2, 5]))])
        inner = tree(depth - 1)
        indices = [chance.randrange(-len(inner) * flaws, len(inner) + flaws) for _ in range(40)]
        forms = [
            list,
            tuple,
            np.array,
            torch.tensor,
            lambda each: shared(each, mode),
            lambda _: range(len(inner)),
        ]
        return Subset(inner, chance.choice(forms)(indices))

    return tree(3), flaws


@pytest.mark.parametrize(
    ("mode", "seeds"), [(None, range(150)), (False, range(150, 250)), (True, range(250, 256))]
)
def test_subsets_and_concatenations(mode, seeds):
    for seed in seeds:
        print(seed)
        (dataset, flaws), (plain, _) = composed(seed, mode), composed(seed, None)
        assert_same(
            *(
                batches_of(*each, batch_size=9)
                for each in [(onecopy.DataLoader, dataset), (StockLoader, dataset if flaws else plain)]
            )
        )
        if not flaws:
            indices = [0, len(plain) - 1, len(plain) // 2]
            assert_same(gather(dataset, indices), default_collate([plain[index] for index in indices]))


@pytest.mark.parametrize("seed", range(12))
def test_random_records_through_workers(seed):
    flaws, options = seed % 3, {"batch_size": 14, "num_workers": 1 + seed % 2}
    rows = shared(samples(seed, flaws, 40), [False, True][seed // 6])
    expected = batches_of(StockLoader, samples(seed, flaws, 40), **options)
    assert_same(batches_of(onecopy.DataLoader, rows, **options), expected)
    assert_same(batches_of(lambda *a, **k: onecopy.upgrade(StockLoader(*a, **k)), rows, **options), expected)


def test_a_worker_gathers_and_a_stock_loader_does_not(context):
    dataset = onecopy.share([(n, torch.ones(2)) for n in range(40)], exact=True)
    ours = onecopy.DataLoader(
        dataset, 8, num_workers=1, multiprocessing_context=context, worker_init_fn=no_stack
    )
    assert_same(list(ours), list(StockLoader(dataset, 8)))
    stock = iter(
        StockLoader(dataset, 40, num_workers=1, multiprocessing_context="fork", worker_init_fn=no_stack)
    )
    assert [outcome(next, stock)[0] for _ in range(2)] == [TypeError, StopIteration]


def no_stack(_):
    torch.stack = None


@pytest.mark.parametrize("way", ["upgrade", "stream", "other code"])
def test_the_native_collation_without_workers(way, monkeypatch):
    class Stream(IterableDataset):
        def __iter__(self):
            return ((np.full(2, n), n) for n in range(9))

    dataset = Stream() if way == "stream" else dataset_with("return self.x[i] * 2, int(self.y[i])")
    expected = list(StockLoader(dataset, 400))
    loader = (
        onecopy.upgrade(StockLoader(dataset, 400)) if way == "upgrade" else onecopy.DataLoader(dataset, 400)
    )
    monkeypatch.setattr(torch, "stack", None)
    batches = list(loader)
    monkeypatch.undo()
    assert_same(batches, expected)
    assert loader.collate_fn is default_collate


def test_a_collate_fn_gets_the_samples():
    dataset = dataset_with("return self.labels[i]")
    assert next(iter(onecopy.DataLoader(dataset, 3, collate_fn=repr))) == "[0, 1, 2]"


def test_a_profiler_sees_each_step():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        list(onecopy.DataLoader(range(6), 2))
    assert sum("_SingleProcessDataLoaderIter.__next__" in event.name for event in profile.events()) == 4


def test_a_large_batch_is_gathered_straight_into_its_slab():
    rows = onecopy.share([np.ones(100_000) for _ in range(8)], exact=False)

    def is_in_a_slab(indices):
        from onecopy._loader.slabs.worker_side import _direct_slabs

        batch = rows.batch(indices)
        return batch.data_ptr() in _direct_slabs, batch.sum().item()

    assert list(onecopy.DataLoader(range(8), 8, num_workers=1, collate_fn=is_in_a_slab)) == [(True, 800_000)]
    assert_same_outcome(
        lambda: next(iter(onecopy.DataLoader(rows, 8, num_workers=1))),
        lambda: torch.ones(8, 100_000).double(),
    )


def test_a_thread_may_replace_a_tensors_memory():
    table, stop = torch.ones(512, 256), threading.Event()

    def refresh():
        while not stop.is_set():
            table.data = torch.ones(512, 256)
            torch.zeros(512, 256)

    thread = threading.Thread(target=refresh)
    thread.start()
    try:
        assert all(
            batch.all() for _ in range(100) for (batch,) in onecopy.DataLoader(TensorDataset(table), 256)
        )
    finally:
        stop.set(), thread.join()


def test_a_list_from_several_datasets_does_not_become_a_tuple():
    dataset = dataset_with("return self.x[self.picks[i]]")
    dataset.picks = ConcatDataset([dataset_with("return [self.y[i]]") for _ in range(2)])
    assert next(iter(onecopy.DataLoader(dataset, batch_sampler=[[0, COUNT]]))).shape == (2, 1, 12)


def test_tangents_and_lazy_signs_are_kept():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(4, 2), torch.ones(4, 2))
        assert forward_ad.unpack_dual(next(iter(onecopy.DataLoader(dual, 2)))).tangent is not None
    signed = [torch.tensor(1.0), torch.tensor(1j).conj().imag]
    assert next(iter(onecopy.DataLoader(signed, 2))).tolist() == [1, -1]
