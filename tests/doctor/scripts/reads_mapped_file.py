"""A healthy job: the workers of a pool read one mapped file."""

import multiprocessing
import sys
import time

import numpy as np


def work(_):
    array = np.memmap(sys.argv[1], mode="r")
    array[::4096].sum(), time.sleep(1)


time.sleep(1)
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(work, range(2))
time.sleep(2)
