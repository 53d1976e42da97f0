"""Runs epochs with shared data, two loaders, a ring and a cache, and prints what each fifth of them held."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import onecopy
from helpers.memory import private_bytes
from helpers.sample_data import records


def generate(rng):
    return [np.full(rng.integers(1, 2000), rng.integers(100)) for _ in range(25)]


class Everything(torch.utils.data.Dataset):
    def __init__(self):
        self.rows, self.images = records(20_000), np.arange(400.0)[:, None].repeat(1 << 14, 1)
        self.ring, self.cache = onecopy.Ring(400), onecopy.Cache(1 << 20)
        self.reads, self.locks = onecopy.zeros(400, int), onecopy.Locks(400)

    def __len__(self):
        return 400

    def __getitem__(self, index):
        if (cached := self.cache.get(index)) is None:
            cached = self.cache[index] = np.full(500, index)
        with self.locks[index]:
            self.reads[index] += 1
        record = self.ring[index]
        return self.rows[index]["id"], self.images[index], cached, np.ptp(record)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    epochs, dataset, figures = int(sys.argv[1]), onecopy.share(Everything()), []
    dataset.ring.refill(generate, 16, workers=2)
    options = {"batch_size": 20, "shuffle": True, "num_workers": 2}
    lasts = {"persistent_workers": True}
    lasting = onecopy.DataLoader(dataset, **options, multiprocessing_context="spawn", **lasts)
    passing = onecopy.DataLoader(dataset, **options, multiprocessing_context="fork")
    for _ in range(epochs):
        refill = dataset.ring.refill(generate, 4, workers=2, wait=False)
        for loader in lasting, passing:
            for ids, images, cached, spread in loader:
                assert (images[:, -1] == ids).all()
                assert (cached[:, -1] == ids).all()
                assert not spread.any()
        refill.wait()
        assert len(dataset.ring.snapshot()) == 400
        assert onecopy.share(records(2000))[-1]["id"] == 1999
        now = onecopy.usage()
        descriptors, mappings = np.sum([(each.descriptors, each.mappings) for each in now.processes], 0)
        slabs = [Path(f"/proc/{each.pid}/maps").read_text().count("onecopy-batch-") for each in now.processes]
        own = now.shared + sum(private_bytes(each.pid) for each in now.processes)
        figures.append([now.total, own, descriptors, mappings - sum(slabs), max(slabs)])
    assert (dataset.reads == 2 * epochs).all()
    assert dataset.cache.hits > 400 * epochs
    fifths = np.array_split(figures, 5)
    print(json.dumps([np.median(fifth, 0).tolist() for fifth in fifths]))
