"""A job that knows nothing of onecopy: epochs.py CASE MODE...

A mode is fork, spawn or none, and gets a dataset of its own. The job's lines start with "job: ".
"""

import json
import multiprocessing
import os
import random
import sys
import time

import numpy as np
import torch
from ecosystem.cases import CASES
from ecosystem.digests import digest

# Further epochs are only timed. The least of them counts, since noise only ever adds.
TIMED_SECONDS = float(os.environ.get("TIMED_SECONDS", 2))


def say(**message):
    print(f"\njob: {json.dumps(message)}", flush=True)


def wait_to_be_measured():
    say(measure=True)
    assert sys.stdin.readline() == "measured\n"


def epoch(loader, pause_at=None):
    """The digests of its batches and of the random streams after it, and when the first batch came."""
    digests, first = [], None
    for number, batch in enumerate(loader):
        first = first or time.perf_counter()
        digests.append(digest(batch))
        if number == pause_at:
            wait_to_be_measured()
    return [*digests, digest([random.random(), np.random.rand(), torch.rand(1)])], first


def timed_epochs(loader):
    seconds = []
    while sum(seconds) < TIMED_SECONDS:
        start = time.perf_counter()
        for _ in loader:
            pass
        seconds.append(time.perf_counter() - start)
    return seconds


def run(case, mode):
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(0)
    if mode != "none":
        multiprocessing.set_start_method(mode, force=True)
    start = time.perf_counter()
    # A spawned worker takes seconds to import its libraries, so such jobs keep their workers.
    loader = case.load(case.folder, num_workers=2 * (mode != "none"), persistent_workers=mode == "spawn")
    one, first_batch = epoch(loader)
    two, _ = epoch(loader, pause_at=None if mode == "none" else len(one) * 4 // 5)
    seconds = [] if mode == "none" else timed_epochs(loader)
    say(mode=mode, digests=[one, two], first_batch=first_batch - start, epochs=seconds)


if __name__ == "__main__":
    for mode in sys.argv[2:]:
        run(CASES[sys.argv[1]], mode)
