"""What does share() cost, in time beside pickling each record, and in memory at its peak?

Each row runs in a fresh process. The peak is the most private memory seen during the call, above what
there was before it, by a second process that looks every millisecond. The result itself is not private.
"""

import gc
import multiprocessing
import os
import pickle
import statistics
import time
from collections import deque
from pathlib import Path

from inputs import INPUTS

from onecopy import share

ROUNDS = 5
MIB = 1 << 20


def private_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) << 10


def seconds(call):
    started = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - started
    del result
    return elapsed


def build(name, times, parent):
    records = INPUTS[name](times)
    gc.collect()
    gc.freeze()
    parent.send(private_bytes(os.getpid()))
    shared = share(records)
    parent.send(shared._handle().origin.segment.size)
    assert shared[::997] == records[::997]
    del shared
    # The pickles are dropped at once, which spares them the cost of fresh memory that share() pays.
    calls = [lambda: share(records), lambda: deque(map(pickle.dumps, records), 0)]
    rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
    parent.send((len(records), *map(statistics.median, zip(*rounds, strict=True))))


def row(name, times):
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(False)
    child = context.Process(target=build, args=(name, times, sender))
    child.start()
    sender.close()
    peak = before = receiver.recv()
    while not receiver.poll(0.001):
        peak = max(peak, private_bytes(child.pid))
    size = receiver.recv()
    count, ours, pickling = receiver.recv()
    child.join()
    print(
        f"| {name} | {count:,} | {ours / count * 1e9:.0f} | {ours / pickling:.2f}x | {size / MIB:.0f} "
        f"| {(peak - before) / MIB:.1f} |"
    )


if __name__ == "__main__":
    print("| share() of | records | ns per record | against pickling each | result, MiB | peak, MiB |")
    print("|---|---|---|---|---|---|")
    for label in INPUTS:
        row(label, 1)
        row(label, 10)
