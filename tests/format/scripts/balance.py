"""Checks that repeating a sweep of failures neither keeps nor loses references."""

import gc
import sys

import numpy as np


def parts_of(root):
    found, pending = {}, [root]
    while pending:
        part = pending.pop()
        if id(part) not in found and type(part) in (list, tuple, dict, str, float, np.ndarray):
            found[id(part)] = part
            pending += gc.get_referents(part)
    return [part for part in found.values() if type(part) is not str or len(part) > 12]


def check_balance(sweep, watched):
    # The first sweeps fill caches. A leak on one path costs a block in every later sweep.
    readings = np.zeros((8, len(watched) + 1), int)
    for reading in readings:
        failures = sweep()
        gc.collect()
        sys._clear_type_cache()
        reading[:] = sys.getallocatedblocks(), *map(sys.getrefcount, watched)
    steps = np.diff(readings[3:], axis=0)
    steps[:, 0] *= sys.version_info >= (3, 11)  # 3.10 goes on adding caches as functions warm up
    assert not (steps > 0).all(0).any(), steps
    assert not (steps < 0).all(0)[1:].any(), steps
    print(failures)
