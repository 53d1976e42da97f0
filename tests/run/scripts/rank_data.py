"""A rank with a loader without workers, and an array that no loader reads. It knows nothing of onecopy."""

import json
import os
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from helpers.memory import stored_files
from helpers.unchanged_jobs import is_shared, rows


def main():
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    features = torch.from_numpy(np.load("features.npy")).float()
    running = np.load("features.npy")
    total = 0.0
    for step in range(3):
        running[step] += rank
        total += features[step + rank].item() + running[step]
    common, own = rows(), [{**row, "id": row["id"] + rank + 1} for row in rows()]
    arrays = set(stored_files().values())
    for loader in DataLoader(common, 5000), DataLoader(own, 5000):
        total += sum(batch["id"].sum().item() for batch in loader)
    torch.distributed.barrier()
    report = {
        "rank": rank,
        "values": total,
        "moved": list(map(is_shared, [features, running, common, own])),
        "arrays": sorted(arrays),
        "files": sorted(set(stored_files().values())),
    }
    (Path(os.environ["REPORTS"]) / f"{rank}.json").write_text(json.dumps(report))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


main()
