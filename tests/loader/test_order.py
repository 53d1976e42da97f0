"""The order of an epoch is torch's, from the same random numbers, in a few bytes a sample."""

import copy
import itertools
import random
from inspect import isgenerator
from operator import length_hint
from pathlib import Path

import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torch.utils.data import DataLoader as StockLoader

import onecopy
from helpers.batch_samples import outcome
from helpers.compare import assert_same
from helpers.processes import run_python
from onecopy._loader.order import samplers
from onecopy._loader.order.index_sampler import asked


class Drawing:
    """Draws from the sampler's own generator, so any draw at another moment shows."""

    def __init__(self, count, generator):
        self.count, self.generator = count, generator

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index, type(index).__name__, torch.rand((), generator=self.generator)


class Reversed(DistributedSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


class Twice:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        for _ in range(2):
            yield from self.sampler


def some_loader(cls, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    count, generator = (
        chance.choice([1, 2, 8, 12, 33]),
        chance.choice([None, torch.Generator().manual_seed(seed)]),
    )
    dataset, ranks, drawn = (
        Drawing(count, generator),
        chance.choice([1, 2, 5, 7]),
        chance.choice([None, 4, 24, 70]),
    )
    is_set = [chance.random() < 0.5 for _ in range(3)]
    sampler = chance.choice(
        [
            lambda: RandomSampler(dataset, chance.random() < 0.2, drawn, generator),
            lambda: WeightedRandomSampler(range(1, count + 1), drawn or count, is_set[0], generator),
            lambda: DistributedSampler(dataset, ranks, chance.randrange(ranks), is_set[0], seed, is_set[1]),
            lambda: Reversed(dataset, ranks, chance.randrange(ranks), is_set[0], seed, is_set[1]),
            lambda: SubsetRandomSampler(chance.choice([list, torch.tensor])(range(count)), generator),
            lambda: SequentialSampler(dataset),
        ]
    )()
    dataset.count += chance.choice([0, 0, 0, 1, -1, 9])
    order, size = Twice(sampler) if chance.random() < 0.2 else sampler, chance.choice([None, 1, 4, 4, 100])
    options = {"batch_size": size, "sampler": order, "drop_last": bool(size) and is_set[2]}
    if size and chance.random() < 0.2:
        options = {"batch_sampler": BatchSampler(order, size, is_set[2])}
    if seed % 20 == 0 and len(dataset) == count:  # or torch may fail in the middle of starting a worker
        options |= {"num_workers": 1, "persistent_workers": is_set[1]}
    return cls(dataset, generator=generator, **options), sampler, generator


def epochs(cls, seed):
    loader, sampler, generator = some_loader(cls, seed)
    seen = []
    for epoch, most in enumerate([None, 2, None]):
        getattr(sampler, "set_epoch", abs)(epoch)
        seen += outcome(lambda most=most: list(itertools.islice(loader, most))), outcome(len, loader)
        seen += torch.rand(1), torch.rand(1, generator=generator)
    return seen


@pytest.mark.guards("Patch.SAMPLER_ORDERS")
def test_the_order_and_the_random_streams_are_torchs():
    for seed in range(600):
        print(seed)
        assert_same(epochs(onecopy.DataLoader, seed), epochs(StockLoader, seed))
    assert len(samplers._orders) == 4


def test_long_orders():
    for make in SequentialSampler, RandomSampler, lambda data: DistributedSampler(data, 3, 1):
        found = []
        for cls in onecopy.DataLoader, StockLoader:
            torch.manual_seed(0)
            found.append(torch.cat(list(cls(range(200_000), 999, sampler=make(range(200_000))))))
        assert torch.equal(*found)


def test_only_onecopys_loaders_get_another_iterator():
    sampler = DistributedSampler(range(9), 2, 1)
    list(onecopy.DataLoader(range(9), sampler=sampler))
    stock, ours = iter(sampler), asked(iter, sampler)
    assert type(stock) is type(iter([])) is not type(ours)
    assert next(ours) == next(stock)
    assert length_hint(ours) == length_hint(stock)
    assert isgenerator(asked(iter, RandomSampler(range(9))))
    assert list(copy.deepcopy(ours)) == list(ours) == list(stock)


def test_a_batch_size_that_changes_within_an_epoch():
    def sizes(cls):
        loader = cls(range(20), 2, shuffle=True)
        return [setattr(loader.batch_sampler, "batch_size", len(batch) + 1) or len(batch) for batch in loader]

    assert sizes(onecopy.DataLoader) == sizes(StockLoader)


@pytest.mark.measures
def test_an_order_takes_at_most_8_bytes_a_sample():
    peaks = dict(
        line.split()
        for line in run_python(Path(__file__).with_name("scripts") / "order_peaks.py").splitlines()
    )
    assert float(peaks.pop("stock")) > 35
    assert len(peaks) == 7
    assert {name: size for name, size in peaks.items() if float(size) > 8.5} == {}
