"""Trains a classifier with DDP on the CPU, with one copy of the data on each machine.

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 examples/ddp.py
"""

import os

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler, random_split

import onecopy


class Points(Dataset):
    """Stands for a dataset that is slow to parse and large to hold."""

    def __init__(self, count):
        print(f"process {os.getpid()} builds the dataset\n", end="", flush=True)
        self.features = np.random.default_rng(0).normal(size=(count, 32)).astype(np.float32)
        self.notes = [
            {"name": f"point {i}", "label": int(row[0] > row[1])} for i, row in enumerate(self.features)
        ]

    def __len__(self):
        return len(self.notes)

    def __getitem__(self, index):
        return self.features[index], self.notes[index]["label"]


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    dataset = onecopy.once(Points, 20_000)  # the only change, from Points(20_000)
    train, held_out = random_split(dataset, [0.9, 0.1])
    sampler = DistributedSampler(train)
    model = DistributedDataParallel(torch.nn.Linear(32, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for features, labels in DataLoader(train, 128, sampler=sampler, num_workers=1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
    if dist.get_rank() == 0:
        features, labels = next(iter(DataLoader(held_out, len(held_out))))
        print(f"accuracy {(model.module(features).argmax(1) == labels).float().mean():.2f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
