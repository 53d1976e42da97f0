"""Uses each main feature once, and prints the results. The argument is a file of 3,000 records."""

import multiprocessing
import os
import sys

import numpy as np

import onecopy
from helpers.optional import HAS_TORCH
from helpers.sample_data import records


def generate(rng):
    return [rng.random(3)]


def attach(rows, counts, path):
    counts += onecopy.once(records, 3000)[-1] == rows[-1] == onecopy.load(path)[-1]


if __name__ == "__main__":
    path = sys.argv[1]
    rows, loaded, counts = onecopy.once(records, 3000), onecopy.load(path), onecopy.zeros((), int)
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=attach, args=(rows, counts, path))
    child.start(), child.join()
    with context.Pool(1) as pool:
        assert pool.apply(len, (rows,)) == 3000
    ring, cache = onecopy.Ring(5), onecopy.Cache(1 << 20, name="surroundings")
    ring.refill(generate, 8, workers=1)
    cache[1] = ring[0]
    sys.modules["dill"] = None  # torch imports it if it is there, and it needs a temp folder
    numbers = onecopy.share(np.arange(10))
    loader = onecopy.DataLoader(numbers, 5, num_workers=1) if HAS_TORCH else np.split(numbers, 2)
    batches = [batch.sum().item() for batch in loader]
    print(os.geteuid(), counts, len(ring), len(cache), batches, onecopy.usage().total > 0)
