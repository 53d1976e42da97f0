"""The dataset and the loader that the cases start from."""

import zlib

import torch
from torch.utils.data import DataLoader, Dataset

from helpers.unchanged_jobs import rows


def digest(batch):
    return zlib.crc32(repr(batch).encode())


def epoch(loader):
    found = [digest(batch) for batch in loader]
    return digest(found)


def loader_of(dataset, **options):
    generator = torch.Generator().manual_seed(0)
    return DataLoader(dataset, **{"batch_size": 100, "num_workers": 2, "generator": generator} | options)


class Rows(Dataset):
    def __init__(self, length=400):
        self.rows, self.length = rows(), length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.rows[index]
