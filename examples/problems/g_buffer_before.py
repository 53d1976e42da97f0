"""Workers fill a buffer that is not shared, as after `.pin_memory()`. Memory creeps, and counts are lost."""

import time

import numpy as np
from torch.utils.data import DataLoader, Dataset

SHAPES = 400


class Buffered(Dataset):
    def __init__(self):
        self.buffer, self.visits = np.zeros((SHAPES, 250_000), "f4"), np.zeros(SHAPES, int)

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
