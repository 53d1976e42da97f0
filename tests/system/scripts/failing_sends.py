"""Runs a loader whose "batches" or "tasks" are large enough for their sends to fail."""

import sys
import time

import numpy as np

import onecopy


class Slow:
    def __getitem__(self, index):
        time.sleep(0.5 * (index[0] == 0))
        return np.full(25_000 if sys.argv[1] == "batches" else 1, index[0], np.uint8)


tasks = [(number, bytes(25_000 * (sys.argv[1] == "tasks"))) for number in range(200)]
loader = onecopy.DataLoader(Slow(), None, sampler=tasks, num_workers=1, prefetch_factor=200)
try:
    batches = iter(loader)
    time.sleep(1.5)
    assert [batch[0] for batch in batches] == list(range(200))
    print("all arrived")
except (onecopy.OneCopyError, RuntimeError) as error:
    assert "cannot send" in str(error) or "exited unexpectedly" in str(error), error
    print("error")
