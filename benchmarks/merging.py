"""What do 4 torchrun ranks of 2 workers need when each calls share(), and what does merging cost in time?

Memory is the whole job's, above the same job on a tiny dataset: *steady* after an epoch, with the workers
still alive, and *peak* as sampled from outside. Times are of share() in fresh processes, in turn with a run
that makes no search for twins. Give `memory` or `time` for one table.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time

import inputs
import numpy as np
import peaks
import tree

import onecopy
from onecopy._shm.merging import MergingDraft

MIB, STEPS, ROUNDS = 1 << 20, 20_000, 5
KINDS = "cities", "tree", "array"


class Data:
    def __init__(self, kind, is_tiny=False):
        self.kind = kind
        if kind == "cities":
            inputs.cities_file()  # so that the tiny job imports the same
            self.rows = [{"name": "a"}] if is_tiny else inputs.cities()
        elif kind == "tree":
            self.root = tree.build(2 if is_tiny else tree.NODES, 4)
        else:
            self.rows = np.arange(1000 if is_tiny else 500_000_000, dtype=np.int32).reshape(-1, 1000)

    def __len__(self):
        return 4 * STEPS

    def __getitem__(self, index):
        if self.kind == "tree":
            node = self.root
            while children := node.children:
                node, index = children[index % len(children)], index // len(children)
            return node.value
        row = self.rows[index * 7919 % len(self.rows)]
        return len(row["name"]) if self.kind == "cities" else int(row.sum())


def rank(kind, way, size):
    import torch.distributed as dist
    from torch.utils.data import DataLoader, DistributedSampler

    dist.init_process_group("gloo")
    is_tiny = size == "tiny"
    if way == "once":
        data = onecopy.once(Data, kind, is_tiny)
    else:
        data = onecopy.share(Data(kind, is_tiny), exact=way == "exact")
    loader = DataLoader(data, 64, sampler=DistributedSampler(data), num_workers=2, persistent_workers=True)
    total = sum(batch.sum() for batch in loader)
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(json.dumps([onecopy.usage().total, total.item()]))
    dist.barrier()
    dist.destroy_process_group()


def job(kind, way, ranks):
    """The steady memory, the peak, and a checksum of the samples."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--nproc-per-node={ranks}", __file__, kind, way]
    _, (empty, _) = peaks.run([*command, "tiny"], None)
    peak, (steady, total) = peaks.run([*command, "whole"], 0.2)
    return steady - empty, peak - empty, total


def memory():
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", PYTHONWARNINGS="ignore")
    print("| data | one rank, MiB | way | steady, MiB | peak, MiB |\n|---|---|---|---|---|")
    for kind in KINDS:
        one, _, expected = job(kind, "share", 1)
        for way in "share", "exact", "once":
            steady, peak, total = job(kind, way, 4)
            assert total == expected
            figures = f"{steady / MIB:,.0f} ({steady / one:.2f}x) | {peak / MIB:,.0f}"
            print(f"| {kind} | {one / MIB:,.0f} | {way} | {figures} |", flush=True)


def timed(kind, merges, groups):
    """The longest time in the last of these groups of processes, which share one after another."""
    context = multiprocessing.get_context("spawn")
    pipes = []
    for count in groups:
        start, new = context.Barrier(count), [context.Pipe() for _ in range(count)]
        for _, theirs in new:
            context.Process(target=build_and_time, args=(kind, merges, start, theirs)).start()
        seconds = max(ours.recv() for ours, _ in new)
        pipes += new
    for ours, _ in pipes:
        ours.send(None)
    for process in multiprocessing.active_children():
        process.join()
    return seconds


def build_and_time(kind, merges, start, connection):
    onecopy.share(np.ones(MIB))  # for its imports and probes
    original = vars(Data(kind))["root" if kind == "tree" else "rows"]
    if not merges:
        MergingDraft._search = lambda *_: []
    start.wait()
    started = time.perf_counter()
    shared = onecopy.share(original)
    connection.send(time.perf_counter() - started)
    connection.recv()
    return shared


def times():
    print("| data | without merging, s | alone | a latecomer | two at once |\n|---|---|---|---|---|")
    for kind in KINDS:
        runs = [(False, [1]), (True, [1]), (True, [1, 1]), (False, [2]), (True, [2])]
        rounds = [[timed(kind, *run) for run in runs] for _ in range(ROUNDS)]
        without, alone, late, two_without, two = map(statistics.median, zip(*rounds, strict=True))
        ratios = f"{alone / without:.2f}x | {late / without:.2f}x | {two / two_without:.2f}x"
        print(f"| {kind} | {without:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        rank(*sys.argv[1:])
    else:
        for table in sys.argv[1:] or ["memory", "time"]:
            {"memory": memory, "time": times}[table]()
