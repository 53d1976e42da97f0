"""Prints the most memory that each kind of order takes during an epoch, in bytes a sample."""

import os

import torch
from torch.utils import data

import onecopy

COUNT = 3_000_000
DATASET = range(COUNT)


class Wrapper:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        yield from self.sampler


def status(name):
    with open("/proc/self/status") as file:
        return int(file.read().split(f"{name}:")[1].split()[0]) << 10


def run(name, make_sampler, cls=onecopy.DataLoader):
    """In a child, whose high-water mark starts at its present size."""
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    list(cls(DATASET, 1000, sampler=make_sampler(range(9000))))
    loader = cls(DATASET, 1000, sampler=make_sampler(DATASET))
    before = status("VmRSS")
    for _ in loader:
        pass
    print(name, (status("VmHWM") - before) / COUNT, flush=True)
    os._exit(0)


torch.set_num_threads(1)
run("stock", data.RandomSampler, data.DataLoader)
run("random", data.RandomSampler)
run("with_generator", lambda rows: data.RandomSampler(rows, generator=torch.Generator()))
run("wrapped", lambda rows: Wrapper(data.RandomSampler(rows)))
run("distributed", lambda rows: data.DistributedSampler(rows, 7, 6))
run("one_rank", lambda rows: data.DistributedSampler(rows, 1, 0))
run("weighted", lambda rows: data.WeightedRandomSampler([1.0, 2.0], len(rows)))

subset = onecopy.share(data.random_split(DATASET, [COUNT])[0], exact=True)
print("subset", subset.indices._handle().origin.segment.size / COUNT)
