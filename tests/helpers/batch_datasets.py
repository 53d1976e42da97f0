"""Datasets and collate functions for the loader's tests. Spawned workers import them from here."""

import dataclasses
import os
import random
import signal
import threading
import time
from collections import OrderedDict, namedtuple

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, default_collate, get_worker_info

Pair = namedtuple("Pair", "left right")
LARGE = 600_000  # float32 items that get a slab of their own


@dataclasses.dataclass
class Sample:
    x: object
    note: str


class Tagged(torch.Tensor):
    pass


class Made(Dataset):
    def __init__(self, make, count):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Stream(IterableDataset):
    def __init__(self, make, count):
        self.make, self.count = make, count

    def __iter__(self):
        worker = get_worker_info()
        return map(self.make, range(self.count + 3 * (worker.id if worker else 0)))


def on_fast_path(index=None):
    return any(thread.name == "onecopy parent watch" for thread in threading.enumerate())


def drawn(index):
    """Uses each generator that a worker seeds."""
    return {
        "x": torch.rand(3, 4) + index,
        "pair": Pair(np.random.rand(5), index),
        "rest": [random.random(), f"s{index}", os.environ.get("WORKER", "")],
    }


def mark_worker(number):
    os.environ["WORKER"] = str(number)


def tagged(tensor):
    result = tensor.as_subclass(Tagged)
    result.tag = {"scale": torch.tensor(2)}
    return result


def anything(seed, depth=0):
    chance = random.Random(seed)
    rows, columns = chance.choice([(0, 3), (1, 1), (5, 7), (70, 300), (700, 900)])
    values = torch.arange(rows * columns, dtype=torch.float32).reshape(rows, columns) + chance.randrange(99)

    def inner():
        return anything(chance.random(), depth + 1)

    leaves = [
        lambda: values,
        lambda: values.T,
        lambda: values[:, ::2],
        lambda: values[1:],
        lambda: values.sum().expand(4, 5),
        lambda: values.to(chance.choice([torch.bool, torch.int64, torch.bfloat16, torch.uint8])),
        lambda: torch.complex(values, values).conj(),
        lambda: values[:9].to_sparse(),
        lambda: values[:9].to_sparse_csr(),
        lambda: values.clone().requires_grad_(),
        lambda: torch.nn.Parameter(values),
        lambda: tagged(values),
        lambda: values.numpy(),
        lambda: values.numpy().T,
        lambda: values.numpy()[::-1, ::3],
        lambda: np.array([(1, "a")] * rows, [("n", "i2"), ("s", "U3")]),
        lambda: np.array([None, "a"], object),
        lambda: np.float32(rows),
        lambda: "é" * rows * 99,
        lambda: None,
    ]
    branches = [
        lambda: [inner() for _ in range(chance.randrange(12))],
        lambda: (inner(), inner()),
        lambda: Pair(inner(), inner()),
        lambda: Sample(inner(), "note"),
        lambda: OrderedDict(b=inner(), a=inner()),
    ]
    return chance.choice(leaves if depth == 2 or chance.random() < 0.3 else branches)()


def filled(index, size=LARGE):
    return torch.full((size,), float(index))


def mixed(index):
    return {"image": filled(index), "small": filled(index, 20_000), "id": torch.tensor([index])}


class ReusesItsOutput:
    def __init__(self):
        self.batch = None

    def __call__(self, samples):
        if self.batch is None:
            self.batch = default_collate(samples)
        for name, tensor in self.batch.items():
            torch.stack([sample[name] for sample in samples], out=tensor)
        return self.batch


class SpoilsItsLastOutput:
    last = ()

    def __call__(self, samples):
        for tensor in self.last:
            tensor.fill_(-1)
        batch = default_collate(samples)
        self.last = [tensor[:1] for tensor in batch.values()]
        return batch


def troubled(trouble, index):
    if index == 3:
        if trouble == "raises":
            raise KeyError("no such sample")
        if trouble == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if trouble == "stalls":
            time.sleep(2)
        if trouble == "unpicklable":
            return threading.Lock()
    return index
