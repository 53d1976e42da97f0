"""Loaders as programs make them. Nothing here knows of onecopy."""

import functools
import gc
import heapq
import io
import multiprocessing
import os
import random
import socket
import sys
import tempfile
import threading
import time
import types
import warnings
import zlib

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler, get_worker_info

from helpers.memory import stored_files
from helpers.unchanged_jobs import case, is_shared, note, rows, run_cases


def digest(batch):
    return zlib.crc32(repr(batch).encode())


def epoch(loader):
    found = [digest(batch) for batch in loader]
    return digest(found)


def loader_of(dataset, **options):
    generator = torch.Generator().manual_seed(0)
    return DataLoader(dataset, **{"batch_size": 100, "num_workers": 2, "generator": generator} | options)


class Rows(Dataset):
    def __init__(self, length=400):
        self.rows, self.length = rows(), length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.rows[index]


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


class UnseededHeap(Rows):
    def __getitem__(self, index):
        heapq.heapify(self.heap)
        return np.random.default_rng().random()


@case
def unseeded_and_failing():
    dataset = UnseededHeap(20)
    dataset.heap, dataset.rows = [number + 0.5 for number in range(100_000)], None
    return sum(map(len, loader_of(dataset)))


class Picky(Rows):
    def __getitem__(self, index):
        return self.rows[index]["id"], type(self.picky) is list


@case
def one_part_differs():
    dataset = Picky()
    dataset.picky = rows(30_000)
    loader = loader_of(dataset)
    found = epoch(loader), epoch(loader)
    note(moved=[is_shared(dataset.rows), is_shared(dataset.picky)])
    return found


class Crashing(Rows):
    def __getitem__(self, index):
        return index if type(self.rows) is list else os.abort()


@case
def crashes_once_shared():
    return epoch(loader_of(Crashing()))


class Scanning(Rows):
    def __getitem__(self, index):
        return self.rows[index]["id"], len(list(self.scanned[:3000]))


@case
def slow_part():
    dataset = Scanning(100)
    dataset.scanned = rows(30_000)
    found = epoch(loader_of(dataset))
    note(moved=[is_shared(dataset.rows), is_shared(dataset.scanned)])
    return found


class Copying(Sampler):
    def __init__(self):
        self.cuts = rows(150_000)

    def __iter__(self):
        return (cut["id"] for cut in [cut for cut in self.cuts if cut][:300])


@case
def slow_sampler():
    dataset = Rows()
    found = epoch(loader_of(dataset, sampler=Copying()))
    note(moved=is_shared(dataset.rows))
    return found


class Hanging(Rows):
    def __getitem__(self, index):
        if multiprocessing.parent_process() is None:  # no worker of the job's own
            with self.lock:
                time.sleep(600)
        with self.lock:
            return index


@case
def hangs_in_the_check():
    dataset = Hanging()
    dataset.lock = multiprocessing.Lock()
    return epoch(loader_of(dataset, timeout=60))


class Counting(Rows):
    def __getitem__(self, index):
        with self.count.get_lock():
            self.count.value += 1
        print(index, file=self.log, flush=True)
        return self.rows[index]


@case
def side_effects():
    dataset = Counting()
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "a") as dataset.log:
        dataset.count = multiprocessing.Value("i")
        found = epoch(loader_of(dataset)), dataset.count.value, os.path.getsize(dataset.log.name)
    note(moved=is_shared(dataset.rows))
    return found


class Caching(Rows):
    def __getitem__(self, index):
        if not os.path.exists(path := f"{self.folder}/{index}.pt"):
            torch.save(torch.rand(1) + self.rows[index]["id"], path)
        return torch.load(path)


@case
def fills_a_cache_on_disk():
    dataset = Caching(64)
    with tempfile.TemporaryDirectory() as dataset.folder:
        return epoch(loader_of(dataset))


class Managed(Rows):
    def __getitem__(self, index):
        return self.cache.setdefault(index, random.random())


@case
def fills_a_managers_cache():
    dataset = Managed(64)
    with multiprocessing.get_context("fork").Manager() as manager:
        dataset.cache = manager.dict()
        return epoch(loader_of(dataset))


@case
def checkpoint():
    dataset = Rows()
    dataset.vocabulary = {row["name"]: row["id"] for row in rows()}
    epoch(loader_of(dataset))
    torch.save({"step": 1, "data": [dataset.vocabulary, dataset.rows[:3]]}, file := io.BytesIO())
    note(moved=is_shared(dataset.vocabulary))
    return digest(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


class Lazy(types.ModuleType):
    def __getattr__(self, name):
        raise ImportError("It was asked.")


@case
def beside_a_lazy_module():
    dataset, sys.modules["lazy"] = Rows(), Lazy("lazy")
    found = epoch(loader_of(dataset))
    del sys.modules["lazy"]
    note(moved=is_shared(dataset.rows))
    return found


class Mining(Rows):
    def hardest(self):
        return heapq.heappop(self.losses)


@case
def used_after_the_loader():
    dataset = Mining()
    dataset.losses, dataset.other = [number + 0.5 for number in range(100_000)], rows()
    negatives = dataset.other
    found = epoch(loader_of(dataset)), dataset.hardest(), type(negatives) is list
    note(moved=is_shared(dataset.rows))
    return found


class Receiving(Rows):
    def __getitem__(self, index):
        return self.rows[index]["id"], self.source.recv(1)


@case
def reads_a_socket():
    dataset = Receiving(200)
    dataset.source, sender = socket.socketpair()
    with dataset.source, sender:
        sender.sendall(bytes(range(256)) * 8)
        return epoch(loader_of(dataset, num_workers=1))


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
def array_under_fork():
    table = np.arange(1e6)
    found = epoch(loader_of(table, sampler=range(300)))
    note(moved=is_shared(table))
    return found


def files():
    gc.collect()
    return {inode for inode, _ in stored_files().values()}


@case
def replaced():
    before, dataset = files(), Rows()
    loader = loader_of(dataset)
    found, first = [epoch(loader)], files() - before
    dataset.rows = [{**row, "id": -row["id"]} for row in rows()]
    found.append(epoch(loader))
    note(moved=is_shared(dataset.rows), first=len(first), left=len(first & files()))
    return found


def edited(share):
    before, dataset = files(), Rows()
    other = types.SimpleNamespace()
    dataset.rows = other.name = rows(40_000)
    loader = loader_of(dataset)
    found, first, held = [epoch(loader)], files() - before, dataset.rows[3]
    for index in range(int(share * 40_000)):
        dataset.rows[index]["tags"].append(index)
    found.append(epoch(loader))
    held["id"] = "held"
    note(
        moved=is_shared(dataset.rows), first=len(first), left=len(first & files()), now=len(files() - before)
    )
    return found, other.name is dataset.rows, dataset.rows[3], digest(list(dataset.rows))


@case
def all_edited():
    return edited(1)


@case
def some_edited():
    return edited(0.3)


@case
def edited_under_an_iterator():
    dataset = Rows()
    loader = loader_of(dataset)
    epoch(loader)
    append = dataset.rows.append
    for row in dataset.rows:
        row["id"] += 1
    found = epoch(loader)
    append("last")
    return found, dataset.rows[-1]


def with_thread(work):
    dataset, done = Rows(), threading.Event()
    thread = threading.Thread(target=work, args=(dataset if work is relabel else [], done), name="busy")
    thread.start()
    found = sum(batch["id"].sum().item() for batch in loader_of(dataset))
    done.set()
    thread.join()
    note(moved=is_shared(dataset.rows))
    return found, dataset


def relabel(dataset, done):
    dataset.count = 0
    while not done.wait(0.001):
        dataset.rows[dataset.count % 1000]["tags"][1] += 1
        dataset.count += 1


def tick(ticks, done):
    while not done.wait(0.001):
        ticks.append(1)


@case
def editing_thread():
    found, dataset = with_thread(relabel)
    return found, sum(row["tags"][1] - 1 for row in dataset.rows) == dataset.count


@case
def unrelated_thread():
    return with_thread(tick)[0]


@case
def progress_bar():
    from rich.console import Console
    from rich.progress import Progress

    dataset = Rows()
    with Progress(
        console=Console(file=io.StringIO(), force_terminal=True),
        refresh_per_second=500,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        bar.add_task("training", trainer=dataset)
        found = epoch(loader_of(dataset))
    note(moved=is_shared(dataset.rows))
    return found


class Marking(Dataset):
    def __init__(self):
        self.marks = [torch.zeros(20_000) for _ in range(40)]

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.marks[index] += 1
        return index


@case
def spawned_workers_write_to_tensors():
    dataset = Marking()
    epoch(loader_of(dataset, num_workers=1, multiprocessing_context="spawn"))
    return sum(marks.sum().item() for marks in dataset.marks)


class Summing(Dataset):
    def __init__(self):
        self.columns = np.random.default_rng(0).random((2000, 1000), np.float32)[:, ::2].T

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return self.columns[index:].sum(1).tobytes().hex()


@case
def spawned_workers_get_another_layout():
    return epoch(loader_of(Summing(), num_workers=1, multiprocessing_context="spawn"))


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


class Unhashable(type):
    def __hash__(cls):
        raise RuntimeError("no hash \x1b[2J")


@case
def error_inside():
    dataset = Rows()
    dataset.odd = Unhashable("Odd", (), {})()
    return epoch(loader_of(dataset))


@case
def names_stay_text():
    dataset = Rows()
    dataset.splits = {"\x1b[2J\n": rows()}
    return epoch(loader_of(dataset))


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    run_cases()
