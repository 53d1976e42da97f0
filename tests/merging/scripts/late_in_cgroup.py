"""Shares arrays that do not fit twice in the cgroup: some that the parent holds, and one that differs."""

import os
import sys
from pathlib import Path

import numpy as np

import onecopy

COUNT = 30_000_000


class Halves:
    def __init__(self, array):
        self.first, self.second = array[: COUNT // 2 - 1], array[COUNT // 2 :]


held = onecopy.share(np.arange(COUNT)), onecopy.share(Halves(np.arange(COUNT)))
if (child := os.fork()) == 0:
    Path(sys.argv[1], "cgroup.procs").write_text(str(os.getpid()))
    array = np.arange(COUNT)
    assert onecopy.share(array)[-1] == COUNT - 1
    assert onecopy.share(Halves(array)).second[-1] == COUNT - 1
    print("merged")
    array[COUNT // 10 : COUNT // 2] = array[COUNT * 6 // 10 :] = 0
    try:
        onecopy.share(array)
    except MemoryError as error:
        print(type(error).__name__)
    sys.exit()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
