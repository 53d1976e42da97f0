"""Prints what a full collection copies in a fork server's workers, and whether it frees their own cycles."""

import gc
import json
import weakref

from helpers.memory import growth_from


class Cycle:
    def __init__(self):
        self.itself = self


class Collecting:
    def __init__(self):
        self.cycle = Cycle()

    def __len__(self):
        return 1

    def __getitem__(self, _):
        dropped = weakref.ref(vars(self).pop("cycle"))
        return {"copied": growth_from(gc.collect), "is_freed": dropped() is None}


def generate(_, dataset):
    return [dataset[0]]


if __name__ == "__main__":
    import torch

    import onecopy

    ring = onecopy.Ring(1)
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "forkserver"}
    [ours] = onecopy.DataLoader(Collecting(), **options)
    [stock] = torch.utils.data.DataLoader(Collecting(), **options)
    ring.refill(generate, 1, args=(Collecting(),), workers=1)
    print(json.dumps({"stock": stock, "loader": ours, "refill": ring[0]}))
