"""Starts a worker by each method. Each prints its id and then sleeps, as does the parent."""

import os
import time

import onecopy
from helpers.batch_datasets import Made


def busy(index):
    os.write(1, b"%d\n" % os.getpid())
    time.sleep(100)


if __name__ == "__main__":
    data = Made(busy, 9)
    methods = "forkserver", "spawn", "fork"
    kept = [iter(onecopy.DataLoader(data, num_workers=1, multiprocessing_context=m)) for m in methods]
    time.sleep(100)
