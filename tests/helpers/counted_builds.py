"""Builds that count themselves, by making a file in the folder that they are given."""

import os
import tempfile

import numpy as np

from helpers.holding_processes import Children
from helpers.optional import optional
from helpers.sample_data import records

torch = optional("torch")


def count(folder):
    os.close(tempfile.mkstemp(dir=folder, prefix="built")[0])


def builds(folder):
    return len(list(folder.glob("built*")))


class Dataset:
    def __init__(self, folder, size=5000, transform=None):
        count(folder)
        self.rows, self.x, self.transform = (
            records(size),
            torch.from_numpy(np.arange(size * 100.0)),
            transform,
        )
        self.small = {"classes": ["a", "b"]}


def in_child(work, describe=list):
    with Children() as children:
        return children.run(work, describe)
