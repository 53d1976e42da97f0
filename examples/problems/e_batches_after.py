"""The same batches need neither descriptors nor /dev/shm."""

import time

import torch
from torch.utils.data import Dataset

from onecopy import DataLoader


class Fields(Dataset):
    def __len__(self):
        return 300

    def __getitem__(self, index):
        return [torch.tensor(index), *(torch.ones(4096, 64) for _ in range(20))]


labels = []
for batch in DataLoader(Fields(), None, num_workers=2, timeout=20):
    labels.append(batch[0])
    time.sleep(0.02)  # stands for a step on the GPU
print(sum(labels).item())
