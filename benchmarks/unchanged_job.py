"""The script that unchanged.py measures: unchanged_job.py EPOCHS [FILE [share]]."""

import json
import os
import sys
import time
import zlib

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Cities(Dataset):
    def __init__(self, path):
        self.rows = [{"name": "", "latitude": 0.0, "longitude": 0.0, "alternatenames": []}]
        if path:
            with open(path, encoding="utf-8") as file:
                self.rows = list(json.load(file).values())

    def __len__(self):
        return 234_908

    def __getitem__(self, index):
        row = self.rows[index % len(self.rows)]
        names = "|".join([row["name"], *row["alternatenames"]])
        return torch.tensor([row["latitude"], row["longitude"]]), zlib.crc32(names.encode())


def main(epochs, path=None, way=None):
    has_ranks = "RANK" in os.environ
    if has_ranks:
        dist.init_process_group("gloo")
    dataset = Cities(path)
    sampler = DistributedSampler(dataset) if has_ranks else None
    started = time.perf_counter()
    if way == "share":
        import onecopy

        onecopy.share(dataset, exact=True)
    loader = DataLoader(dataset, 256, sampler=sampler, num_workers=2, persistent_workers=True)
    next(iter(loader))
    report = {"first_batch": time.perf_counter() - started}
    for epoch in range(int(epochs)):
        sampler.set_epoch(epoch)
        dist.barrier()
        started = time.perf_counter()
        total = sum(names.sum() + places.long().sum() for places, names in loader)
        dist.all_reduce(total)
        report |= {"epoch": time.perf_counter() - started, "checksum": total.item()}
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(report), flush=True)
        sys.stdin.readline()
    if has_ranks:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
