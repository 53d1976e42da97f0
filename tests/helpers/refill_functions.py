"""Functions for refills. They are in a module of their own so that workers import little."""

import os
import random
import signal
import sys
import time
import zlib

import numpy as np


def checked(tag, size):
    """A record that shows whether it is whole."""
    data = np.random.default_rng(zlib.crc32(repr(tag).encode())).integers(0, 256, size, np.uint8)
    return {"tag": tag, "data": data, "crc": zlib.crc32(data, zlib.crc32(repr(tag).encode()))}


def is_whole(record):
    return record["crc"] == zlib.crc32(record["data"], zlib.crc32(repr(record["tag"]).encode()))


def draws(rng):
    import torch

    time.sleep(rng.random() / 500)  # so that calls end out of order
    return [(rng.random(), np.random.random(), random.random(), torch.rand(1, dtype=float).item())]


def tensor(rng):
    return [sys.modules["torch"].rand(1)]


def some(rng, most):
    tag = int(rng.integers(1 << 60))
    for number in range(rng.integers(most + 1)):
        yield checked((tag, number), rng.integers(2000))


def blocks(rng, count, size):
    return [np.full(size, rng.integers(256), np.uint8) for _ in range(count)]


def who(rng):
    time.sleep(0.01)
    return [(os.getpid(), hasattr(sys, "the_trainers_heap"))]


def failing(rng, how):
    yield from some(rng, 3)
    if rng.random() < 0.1:
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyError("no such shape")


def held_back(rng, gate, value):
    while not gate:
        time.sleep(0.005)
    return [value]


def counting(rng, counts, locks):
    with locks[0]:
        counts[0] += 1
        return [int(counts[0])]


def one_dict(rng):
    return {"x": 1}
