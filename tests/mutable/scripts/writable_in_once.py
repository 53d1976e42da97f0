"""Two processes write to the mutable objects in one result of once()."""

import multiprocessing as mp

import onecopy

# isort: split
import torch


def build():
    ring, cache = onecopy.Ring(4), onecopy.Cache(9999)
    return onecopy.zeros(3, torch.int32)[1:], onecopy.Locks(1), ring, cache


def rank():
    counts, locks, ring, cache = kept = onecopy.once(build)
    with locks[0]:
        counts.share_memory_()[0] += 1
    ring.append(1)
    cache[len(ring)] = 0
    return kept


if __name__ == "__main__":
    counts, _, ring, cache = rank()
    other = mp.get_context("spawn").Process(target=rank)
    other.start(), other.join()
    print(counts.tolist(), list(ring), list(cache))
