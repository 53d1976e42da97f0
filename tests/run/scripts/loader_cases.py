"""Loaders as programs make them. Nothing here knows of onecopy."""

import functools
import multiprocessing
import random
import warnings

import numpy as np
import torch
from loader_basics import Rows, digest, epoch, loader_of
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Sampler,
    Subset,
    get_worker_info,
)

from helpers.unchanged_jobs import case, is_shared, note, rows, run_cases


@case
def records():
    outside = rows()
    dataset = Rows()
    dataset.rows = outside
    loader = loader_of(dataset, shuffle=True)
    found = [epoch(loader), epoch(loader), outside is dataset.rows, loader.multiprocessing_context]
    note(moved=is_shared(outside), by_torch=next(iter(loader))["id"].is_shared())
    return found


@case
def bare_list():
    data = rows()
    found = epoch(loader_of(data, sampler=range(300)))
    note(moved=is_shared(data))
    return found


@case
def spawned():
    dataset = Rows()
    dataset.table = np.arange(1e6)
    found = epoch(loader_of(dataset, num_workers=1, multiprocessing_context="spawn"))
    note(moved=is_shared(dataset.rows) and is_shared(dataset.table))
    return found


class Images(Rows):
    def __getitem__(self, index):
        return torch.full((100, 100), self.rows[index]["id"])


@case
def large_batches():
    dataset = Images()
    found = epoch(loader_of(dataset))
    note(moved=is_shared(dataset.rows))
    return found


class ByLength(Sampler):
    def __init__(self):
        self.buckets = rows()

    def __iter__(self):
        random.Random(0).shuffle(self.buckets)
        return (row["id"] % 400 for row in self.buckets[:300])


def look_up(vocabulary, batch):
    return [vocabulary[row["name"]] for row in batch]


@case
def sampler_and_collate():
    sampler, vocabulary = ByLength(), {f"row {number}": number + 1000 for number in range(40_000)}
    loader = loader_of(Rows(), sampler=sampler, collate_fn=functools.partial(look_up, vocabulary))
    found = epoch(loader), epoch(loader), loader.collate_fn.args[0] is vocabulary
    note(moved=is_shared(sampler.buckets) and is_shared(vocabulary))
    return found


class Stream(IterableDataset):
    def __init__(self):
        self.rows = rows()

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.rows[worker.id : 500 : worker.num_workers])


@case
def iterable():
    dataset = Stream()
    found = epoch(loader_of(dataset))
    note(moved=is_shared(dataset.rows))
    return found


class Opened(Rows):
    def __getitem__(self, index):
        return self.rows[index]["id"] + self.offset


def open_in_worker(_):
    get_worker_info().dataset.offset = 7


@case
def needs_worker_init():
    dataset = Opened()
    found = epoch(loader_of(dataset, worker_init_fn=open_in_worker)), hasattr(dataset, "offset")
    note(moved=is_shared(dataset.rows))
    return found


class ByName(Dataset):
    def __init__(self):
        self.table = {row["name"]: row for row in rows()}

    def __getitem__(self, name):
        return self.table[name]


@case
def keys_from_the_sampler():
    dataset = ByName()
    found = epoch(loader_of(dataset, sampler=[f"row {number}" for number in range(300)]))
    note(moved=is_shared(dataset.table))
    return found


class Augmented(Rows):
    def __getitem__(self, index):
        return self.rows[index]["id"], random.random(), np.random.rand(), torch.rand(())


@case
def random_streams():
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    dataset = Augmented()
    found = epoch(DataLoader(dataset, 100, shuffle=True, num_workers=2))
    note(moved=is_shared(dataset.rows))
    return found, random.random(), np.random.rand(), torch.rand(()).item()


class Unseeded(Rows):
    def __getitem__(self, index):
        return self.rows[index]["id"] + np.random.default_rng().random() / 4


@case
def unseeded():
    dataset = Unseeded()
    found = [batch.long().tolist() for batch in loader_of(dataset)]
    note(moved=is_shared(dataset.rows))
    return digest(found)


@case
def small():
    dataset = Rows()
    dataset.rows = rows(1500)
    found = epoch(loader_of(dataset))
    note(moved=is_shared(dataset.rows))
    return found


@case
def no_workers():
    dataset = Rows()
    found = epoch(loader_of(dataset, num_workers=0))
    note(moved=is_shared(dataset.rows))
    return found


@case
def subset_without_workers():
    dataset = Rows()
    picks = Subset(dataset, [number % 400 + 300 for number in range(100_000)])
    batches = iter(loader_of(ConcatDataset([picks, Rows()]), num_workers=0, shuffle=True))
    stock, torch.tensor = (
        torch.tensor,
        lambda *args, **options: note(by_torch=True) or stock(*args, **options),
    )
    found = [next(batches), next(batches)]
    torch.tensor = stock
    note(moved=[is_shared(dataset.rows), is_shared(picks.indices)])
    return digest(found)


@case
def many_tensors():
    dataset = Rows()
    dataset.rows = [[torch.tensor([number, part]) for part in range(12)] for number in range(2000)]
    found = epoch(loader_of(dataset))
    note(moved=is_shared(dataset.rows))
    return found


@case
def array_under_fork():
    table = np.arange(1e6)
    found = epoch(loader_of(table, sampler=range(300)))
    note(moved=is_shared(table))
    return found


@case
def stateful_loader():
    from torchdata.stateful_dataloader import StatefulDataLoader

    dataset = Rows()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torchdata calls what torch has deprecated
        batches = list(StatefulDataLoader(dataset, 100, num_workers=2))
    note(moved=is_shared(dataset.rows), by_torch=batches[0]["id"].is_shared())
    return digest(batches)


class Outer(Dataset):
    def __init__(self):
        self.inner = Rows()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return epoch(loader_of(self.inner))


@case
def inner_loader():
    dataset = Outer()
    found = epoch(loader_of(dataset, num_workers=0))
    note(moved=is_shared(dataset.inner.rows))
    return found


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    run_cases()
