"""A process stops being dumpable, and exchanges shared data with pools of the given start method."""

import ctypes
import multiprocessing
import os
import sys
import time

import numpy as np

import onecopy
from helpers.memory import held
from helpers.sample_data import records


def build():
    return [os.getpid()] * 5000


def work(rows, array, ring):
    ring.append(rows[-1]["id"])
    return array[5], onecopy.once(build)[0], onecopy.share(np.arange(3 << 20))


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as early:
        rows = onecopy.share(records(3000))
        ctypes.CDLL(None).prctl(4, 0)
        assert early.apply(len, (rows,)) == 3000
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        array, ring, built = onecopy.share(np.zeros(1 << 20)), onecopy.Ring(2), onecopy.once(build)
        array[5] = 7
        written, builder, made = pool.apply(work, (rows, array, ring))
        print(written, builder == os.getpid(), made[-1], list(ring))
        del rows, array, ring, built, made
        while held():  # so the receipts were signed
            time.sleep(0.01)
