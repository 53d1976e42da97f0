"""A faulty job: each epoch's worker fills a cache of its own."""

import multiprocessing
import time


def work():
    with open("/proc/self/comm", "w") as name:
        name.write("pt_data_worker")  # as torch does
    _cache = [(b"x" * (4 << 20), time.sleep(0.1)) for _ in range(60)]


for _ in range(2):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(), worker.join()
