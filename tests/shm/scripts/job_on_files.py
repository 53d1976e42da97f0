"""Builds, sends, maps and saves data, and prints whether the file back end holds any of it."""

import multiprocessing
import os
import sys

import numpy as np

import onecopy
from helpers.sample_data import records


def build():
    return {"builder": [os.getpid()] * 50, "rows": records(3000), "x": np.arange(10**5)}


def work(rows, x):
    x += 1
    return rows[-1], int(x[5]), onecopy.once(build)["builder"][0]


if __name__ == "__main__":
    data = onecopy.once(build)
    x = data["x"]
    x[5] = 50
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            got = pool.starmap(work, [(data["rows"], x)] * 3)
        assert got == [(records(3000)[-1], 51, os.getpid())] * 3, got
    mapped = np.memmap(sys.argv[1] + "/map", np.uint8, "w+", shape=10**6)
    onecopy.share({"map": mapped})["map"][0] = 7
    onecopy.save(data, sys.argv[1] + "/saved")
    assert mapped[0] == 7
    assert onecopy.load(sys.argv[1] + "/saved")["rows"] == records(3000)
    print(len(os.listdir(f"{sys.argv[1]}/onecopy-{os.getuid()}-{os.uname().nodename}")) > 0)
