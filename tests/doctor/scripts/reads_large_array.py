"""A healthy job: three forked workers read one large array."""

import multiprocessing
import time

import numpy as np


def work():
    for _ in range(8):
        array.sum(), time.sleep(0.5)


array = np.ones(400 << 20, "u1")
workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
[worker.start() for worker in workers], [worker.join() for worker in workers]
