"""200,000 small graphs, of which 4 workers replace a quarter each epoch: a Ring beside a Pool and a list.

Each way runs in a fresh process, which is measured from outside. Give `short` for 5 refills, not 100.
"""

import json
import multiprocessing
import statistics
import subprocess
import sys
import time

import numpy as np

GRAPHS, PER_CALL, WORKERS, MIB = 200_000, 100, 4, 1 << 20
QUARTER = GRAPHS // 4 // PER_CALL


def graph(rng):
    """Random points, each linked to its 3 nearest."""
    nodes = int(rng.integers(4, 31))
    x = rng.random((nodes, 5), np.float32)
    distances = np.abs(x[:, None] - x[None]).max(-1)
    nearest = np.argsort(distances, 1)[:, 1:4]
    edges = np.stack([np.repeat(np.arange(nodes), 3), nearest.ravel()])
    y = rng.integers(2, size=1).astype(np.float32)
    return {"x": x, "edge_index": edges, "edge_attr": distances[edges[0], edges[1], None], "y": y}


def generate(rng):
    return [graph(rng) for _ in range(PER_CALL)]


def generate_from(seed):
    return generate(np.random.default_rng(seed))


def size_of_call(seed):
    return sum(array.nbytes for graph in generate_from(seed) for array in graph.values())


def timed(work, *args, **options):
    started = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - started


def phase(name, **figures):
    """The measuring process answers when it has taken note."""
    print(json.dumps([name, figures]), flush=True)
    input()


def job(way, refills):
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader

    if way == "pool":
        graphs, pool = [], multiprocessing.Pool(WORKERS)

        def refill(calls):
            made = pool.map(generate_from, range(calls))
            fresh = [Data(**{k: torch.from_numpy(v) for k, v in g.items()}) for call in made for g in call]
            graphs[:] = (graphs + fresh)[-GRAPHS:]
    else:
        import onecopy
        from onecopy.pyg import DataLoader

        graphs = onecopy.Ring(GRAPHS)

        def refill(calls):
            graphs.refill(generate, calls, workers=WORKERS, seed=0)

    def epoch():
        assert sum(batch.num_graphs for batch in DataLoader(graphs, 512, shuffle=True)) == GRAPHS

    refill(WORKERS)
    phase("idle")
    for _ in range(4):
        refill(QUARTER)
    for _ in range(refills):
        phase("steady")
        refill(QUARTER)
        phase("refill")
    phase("steady")
    with multiprocessing.get_context("spawn").Pool(WORKERS) as alone:
        arrays = sum(alone.map(size_of_call, range(4 * QUARTER)))
        rounds = [
            (timed(alone.map, size_of_call, range(QUARTER), 5), timed(refill, QUARTER), timed(epoch))
            for _ in range(5)
        ]
    alone, refilling, reading = map(statistics.median, zip(*rounds, strict=True))
    phase("done", arrays=arrays, alone=alone, refill_seconds=refilling, epoch=reading)


def measure(way, refills):
    import select

    from onecopy._doctor.measure.job import job_memory

    seen = {"idle": [], "steady": [], "refill": []}
    command = [sys.executable, __file__, way, str(refills)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        while True:
            peak, is_refilling = 0, 0 < len(seen["steady"]) <= refills
            while is_refilling and not select.select([child.stdout], [], [], 0.02)[0]:
                peak = max(peak, job_memory(child.pid))
            name, figures = json.loads(child.stdout.readline())
            seen.setdefault(name, []).append(max(peak * (name == "refill"), job_memory(child.pid)))
            child.stdin.write(b"\n")
            if name == "done":
                return seen | figures


def main(refills):
    print("| | steady, MiB | peak in a refill, MiB | a quarter, s | an epoch, s |\n|---|---|---|---|---|")
    for way in "pool", "ring":
        run = measure(way, 3 if way == "pool" else refills)
        (idle,), steady = run["idle"], [(size - run["idle"][0]) / MIB for size in run["steady"]]
        print(
            f"| {way} | {steady[-1]:,.0f} ({steady[-1] * MIB / run['arrays']:.2f}x the arrays) "
            f"| {(max(run['refill']) - idle) / MIB:,.0f} "
            f"| {run['refill_seconds']:.2f} ({run['refill_seconds'] / run['alone']:.2f}x generating alone) "
            f"| {run['epoch']:.2f} |",
            flush=True,
        )
    print(
        f"\nThe arrays take {run['arrays'] / MIB:.0f} MiB. The ring's idle job takes {idle / MIB:.0f} MiB. "
        f"Its steady memory went from {steady[1]:.1f} to {steady[-1]:.1f} MiB in {refills} refills."
    )


if __name__ == "__main__":
    if sys.argv[2:]:
        job(sys.argv[1], int(sys.argv[2]))
    else:
        main(5 if sys.argv[1:] == ["short"] else 100)
