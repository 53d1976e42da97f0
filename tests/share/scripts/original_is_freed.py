"""Prints the private MiB before and after sharing. Arguments: a kind of data, and a way to share it."""

import gc
import os
import sys
from pathlib import Path

import numpy as np

from helpers.record_classes import Holder
from helpers.sample_data import records
from onecopy import share


def private():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) >> 10


MAKERS = {
    "records": lambda: records(400_000),
    "arrays": lambda: [np.ones(500) for _ in range(50_000)],
    "bytes": lambda: [os.urandom(4000) for _ in range(50_000)],
}
kind, way = sys.argv[1:]
empty = private()
data = MAKERS[kind]()
above_it_on_the_heap = [bytearray(100_000) for _ in range(9)]
full = private()
if way == "rebound":
    data = share(data)
elif way == "in a holder":
    holder = Holder(data=data)
    del data
    share(holder)
else:
    assert way == "dropped later"
    kept = share(data)
    len(kept)
    str(1)
    del data
    gc.collect()
print(full - empty, private() - empty)
