"""How much memory does an epoch's order take? It is the rise of a fresh process's high-water mark."""

import multiprocessing

import torch
from torch.utils import data

import onecopy

COUNT = 20_000_000
SAMPLERS = {
    "`RandomSampler`": data.RandomSampler,
    "`DistributedSampler`, 8 ranks": lambda rows: data.DistributedSampler(rows, 8, 3),
    "`WeightedRandomSampler`": lambda rows: data.WeightedRandomSampler(range(1, 1000), len(rows)),
}


def status(name):
    with open("/proc/self/status") as file:
        return int(file.read().split(f"{name}:")[1].split()[0]) << 10


def peak(name, is_ours):
    cls = onecopy.DataLoader if is_ours else data.DataLoader
    list(cls(range(9000), 256, sampler=SAMPLERS[name](range(9000))))
    loader = cls(range(COUNT), 4096, sampler=SAMPLERS[name](range(COUNT)))
    before = status("VmRSS")
    for _ in loader:
        pass
    return (status("VmHWM") - before) / COUNT


def subset(is_ours):
    """What stays, since `random_split` itself makes the list."""
    onecopy.share(list(range(9000)))
    before = onecopy.usage().total
    (part,) = data.random_split(range(COUNT), [COUNT])
    if is_ours:
        onecopy.share(part, exact=True)
    return (onecopy.usage().total - before) / len(part)


def alone(function, *args):
    with multiprocessing.get_context("spawn").Pool(1, torch.set_num_threads, (1,)) as pool:
        return pool.apply(function, args)


if __name__ == "__main__":
    print("| Bytes a sample | Stock | onecopy |\n|---|---|---|")
    for name in SAMPLERS:
        print(f"| {name} | {alone(peak, name, False):.1f} | {alone(peak, name, True):.1f} |", flush=True)
    print(f"| A `Subset`'s indices, after `share` | {alone(subset, False):.1f} | {alone(subset, True):.1f} |")
