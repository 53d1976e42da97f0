"""Workers read a dict of lists of dicts, and each ends up with a copy of it."""

import time

from torch.utils.data import DataLoader, Dataset


class Annotations(Dataset):
    def __init__(self):
        rows = ({"path": f"images/{i}.jpg", "box": [i / 2, i / 3, i / 5, i / 7]} for i in range(500_000))
        self.splits = {"train": list(rows)}

    def __len__(self):
        return len(self.splits["train"])

    def __getitem__(self, index):
        row = self.splits["train"][index]
        return len(row["path"]) + sum(row["box"])


dataset = Annotations()
loader = DataLoader(dataset, 5000, shuffle=True, num_workers=3, persistent_workers=True)
for epoch in range(4):
    total = 0
    for batch in loader:
        total += batch.sum()
        time.sleep(0.02)  # stands for a step on the GPU
    print(f"epoch {epoch}: {total:.4g}")
