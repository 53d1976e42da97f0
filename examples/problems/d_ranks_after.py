"""One rank loads and converts the array, and all of them read it."""

import tempfile
import time

import numpy as np
import torch
import torch.distributed as dist

import onecopy

RANKS = 3


def train(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=RANKS)
    features = onecopy.load(f"{folder}/features.npy", dtype=torch.float32)
    total = torch.zeros(())
    for batch in features[rank::RANKS].split(50):
        total += batch.mean()
        time.sleep(0.1)  # stands for a step on the GPU
    dist.all_reduce(total)
    if rank == 0:
        print(total.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/features.npy", np.ones((15_000, 5_200), np.float16))
        torch.multiprocessing.spawn(train, (folder,), RANKS)
