"""A faulty job: a loader's forked workers copy many small objects, which the dataset has as `rows`."""

import time

from torch.utils.data import DataLoader, Dataset


class Lines(Dataset):
    def __init__(self):
        self.rows = [b"%2000d" % number for number in range(130_000)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return len(self.rows[index])


for _ in DataLoader(Lines(), 2000, shuffle=True, num_workers=2):
    time.sleep(0.08)
