"""Keeps one small field from each of 50,000 batches, and prints the memory that this takes."""

import resource
from pathlib import Path

import torch

import onecopy
from helpers.batch_datasets import Made, filled


def memory():
    own = int(Path("/proc/self/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0])
    return own + int(Path("/proc/meminfo").read_text().split("Shmem:")[1].split()[0]) << 10


resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
before = memory()
dataset = Made(lambda i: (filled(i, 600_000 if i % 500 == 0 else 10_000), torch.tensor([i])), 50_000)
kept = [label for _, label in onecopy.DataLoader(dataset, None, num_workers=2)]
print(memory() - before)
assert torch.cat(kept).tolist() == list(range(50_000))
large = list(onecopy.DataLoader(Made(filled, 300), None, num_workers=2))
assert [batch[-1] for batch in large] == list(range(300))
