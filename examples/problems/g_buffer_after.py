"""The buffer and its counters are shared, and their memory is taken at once."""

import time

from torch.utils.data import DataLoader, Dataset

import onecopy

SHAPES = 400


class Buffered(Dataset):
    def __init__(self):
        self.buffer, self.visits = onecopy.zeros((SHAPES, 250_000), "f4"), onecopy.zeros(SHAPES, int)

    def __len__(self):
        return SHAPES

    def __getitem__(self, shape):
        self.buffer[shape] = shape
        self.visits[shape] += 1
        return self.buffer[shape, :100].copy()


dataset = Buffered()
for _ in DataLoader(dataset, 4, num_workers=2):
    time.sleep(0.15)  # stands for a step on the GPU
print(f"{dataset.visits.sum()} of {SHAPES} visits were counted")
