"""Sliding windows of a small volume go to spawned processes, and pickle expands every window."""

import multiprocessing
import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def work(windows):
    print(f"{windows[::5, ::5, ::5].mean():.4f}\n", end="")  # one write, beside the other worker
    time.sleep(2)  # stands for other work


if __name__ == "__main__":
    volume = np.random.default_rng(0).random((48, 48, 48), np.float32)
    windows = sliding_window_view(volume, (12, 12, 12))
    time.sleep(3)  # stands for work before the workers, and after them
    workers = [multiprocessing.get_context("spawn").Process(target=work, args=(windows,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    time.sleep(6)
