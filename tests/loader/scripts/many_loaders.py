"""Starts and drops 200 loaders with the collector off, and checks that nothing is left."""

import gc
import threading

import psutil

import onecopy
from helpers.batch_datasets import Made, mixed
from helpers.memory import held


def state():
    own = psutil.Process()
    return own.num_fds(), threading.active_count(), held(), own.children()


gc.disable()
for number in range(200):
    loader = onecopy.DataLoader(Made(mixed, 3), num_workers=1, persistent_workers=number % 3 == 0)
    assert list(loader) if number % 2 else next(iter(loader))
    del loader
    if number == 0:
        first = state()
assert state() == first, (state(), first)
assert not held(), (state(), first)
