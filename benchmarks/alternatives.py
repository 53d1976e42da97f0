"""The same random reads from onecopy and from the other ways to hold one copy.

Hugging Face's table and tensordict's tensors are mapped from files, which is how processes share them.
"""

import os
import random
import statistics
import tempfile
import time

import datasets
import inputs
import numpy as np
import torch
from peers import PickledInTensor
from tensordict import TensorDict

import onecopy

ROUNDS = 7


def mapped_table(table, folder):
    table.save_to_disk(folder)
    return datasets.load_from_disk(folder)


def microseconds(stores, keys):
    def once(store):
        started = time.perf_counter()
        for key in keys:
            store[key]
        return 1e6 * (time.perf_counter() - started) / len(keys)

    rounds = [list(map(once, stores.values())) for _ in range(ROUNDS)]
    return [f"{statistics.median(column):,.2f}" for column in zip(*rounds, strict=True)]


def show(title, stores, rows):
    print(f"| {title} | {' | '.join(stores)} |\n{'|---' * (len(stores) + 1)}|")
    print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()), "", sep="\n")


def main(folder):
    chance, cities = random.Random(0), inputs.cities()
    stores = {
        "onecopy": onecopy.share(cities),
        "pickled in a tensor": PickledInTensor(cities),
        "`datasets`": mapped_table(datasets.Dataset.from_list(cities), f"{folder}/cities"),
    }
    keys = chance.sample(range(len(cities)), 5000)
    assert all(store[key] == cities[key] for store in stores.values() for key in keys)
    onecopy.save(stores["onecopy"], f"{folder}/saved")
    sizes = os.path.getsize(f"{folder}/saved"), stores["pickled in a tensor"].data.nbytes + 8 * len(cities)
    sizes = [f"{size / 2**20:.0f}" for size in (*sizes, stores["`datasets`"].data.nbytes)]
    show("The cities", stores, {"One record, µs": microseconds(stores, keys), "Stored, MiB": sizes})

    array = np.random.default_rng(0).random((50_000, 1024), np.float32)
    np.save(f"{folder}/array.npy", array)
    stores = {
        "onecopy": onecopy.share(array),
        "`numpy.memmap`": np.load(f"{folder}/array.npy", "r"),
        "tensordict": TensorDict({"x": torch.from_numpy(array)}, [len(array)]).memmap(f"{folder}/tensors"),
        "`datasets`": mapped_table(datasets.Dataset.from_dict({"x": array}), f"{folder}/x").with_format(
            "numpy"
        ),
    }
    batches = [np.array(chance.sample(range(len(array)), 256)) for _ in range(30)]
    for name, store in stores.items():
        batch = store[batches[0]]
        assert np.array_equal(batch if isinstance(batch, np.ndarray) else batch["x"], array[batches[0]]), name
    rows = {"One row, µs": chance.sample(range(len(array)), 2000), "256 rows, µs": batches}
    show("50,000 x 1,024 floats", stores, {name: microseconds(stores, keys) for name, keys in rows.items()})


if __name__ == "__main__":
    datasets.disable_progress_bars()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
