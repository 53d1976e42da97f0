"""Forks again and again while four threads use onecopy. Arguments: a folder, and the number of forks."""

import faulthandler
import os
import sys
import threading
import warnings

import numpy as np

import onecopy
from helpers.node_classes import Plain, tree
from helpers.processes import sent
from helpers.sample_data import records

warnings.simplefilter("ignore", DeprecationWarning)
onecopy.save(records(50), path := sys.argv[1] + "/rows.onecopy")
rows, array, root = map(onecopy.share, (records(3000), np.arange(1 << 16), tree(Plain, 4)))
ring, cache, locks = onecopy.Ring(50), onecopy.Cache(1 << 22), onecopy.Locks(4)


def read():
    assert rows[-1]["id"] == 2999
    assert root.children[0].parent is root


def attach():
    assert sent(rows[5:])[1][0]["id"] == 5
    assert sent(array[9:])[1][0] == 9


def build():
    assert onecopy.once(records, 1500)[7] == onecopy.load(path)[7] == onecopy.share(records(9))[7]
    assert onecopy.share(np.arange(1 << 16)[1:])[0] == 1


def write():
    with locks[1]:
        ring.append([1, 2])
        cache["key"] = ring.snapshot()[-1]
    assert cache["key"] == [1, 2]


def repeat(work):
    while not stop.is_set():
        work()


works, stop = [read, attach, build, write], threading.Event()
[work() for work in works]
sys.setswitchinterval(1e-4)
threading.excepthook = lambda error: (sys.__excepthook__(*error[:3]), os._exit(1))
threads = [threading.Thread(target=repeat, args=(work,), daemon=True) for work in works]
[thread.start() for thread in threads]
for _ in range(int(sys.argv[2])):
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        [work() for work in works]
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
[thread.join() for thread in threads]
print("done")
