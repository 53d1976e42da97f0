"""A dataset whose `__getstate__` makes the process's first shared data, on its way to a worker."""

import multiprocessing
import sys

import numpy as np

import onecopy


class Dataset:
    def __init__(self):
        self.rows, self.private, self.seen = list(range(5000)), np.arange(3), None

    def __getstate__(self):
        self.rows, self.seen = onecopy.share(self.rows), onecopy.zeros(1, int)
        return vars(self)


def work(dataset):
    dataset.seen += 1
    print(type(dataset.rows).__name__, dataset.private.tolist(), flush=True)


if __name__ == "__main__":
    dataset, context = Dataset(), multiprocessing.get_context("spawn")
    if sys.argv[1] == "process":
        (process := context.Process(target=work, args=(dataset,))).start()
        process.join()
    else:
        with context.Pool(1) as pool:
            pool.apply(work, (dataset,))
    print(dataset.seen.tolist())
