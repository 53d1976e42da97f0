"""A process that never called share() gets shared data, or shares only a memmap, and sends it on."""

import multiprocessing
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np

import onecopy

first, folder = sys.argv[1], Path(sys.argv[2])


def task():
    return onecopy.share(list(range(5000)))


if first == "memmap":
    data = onecopy.share(np.memmap(folder / "data", "u1", "w+", shape=1 << 20))
    assert len(ForkingPickler.dumps(data)) < 1024
elif first == "by_value":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        data = pool.apply(task)  # a small result, so no segment comes with it
    assert type(pickle.loads(ForkingPickler.dumps(data))) is onecopy.SharedList
else:
    subprocess.run([sys.executable, "-c", "import onecopy; onecopy.save([1] * 5000, 'data')"], cwd=folder)
    assert len(ForkingPickler.dumps(onecopy.load(folder / "data"))) < 1024
print("ok")
