"""Datasets that could tell that they were shared, or checked. Nothing here knows of onecopy."""

import heapq
import multiprocessing
import os
import random
import socket
import tempfile
import time

import numpy as np
import torch
from loader_basics import Rows, epoch, loader_of
from torch.utils.data import Dataset, Sampler

from helpers.unchanged_jobs import case, is_shared, note, rows, run_cases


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
