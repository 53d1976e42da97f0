"""A pool replaces a quarter of a buffer of small graphs in each epoch, and memory spikes each time."""

import gc
import multiprocessing
import time

import numpy as np

GRAPHS, PER_CALL = 400_000, 1000


def generate(rng):
    return [
        {"x": rng.random((4, 2)), "edges": [(0, n), (n, 1)]} for n in rng.integers(4, size=PER_CALL).tolist()
    ]


def generate_from(seed):
    time.sleep(0.05)  # stands for a simulation
    return generate(np.random.default_rng(seed))


if __name__ == "__main__":
    graphs = [graph for call in range(GRAPHS // PER_CALL) for graph in generate(np.random.default_rng(call))]
    for epoch in range(3):
        time.sleep(3)  # stands for training
        print(f"epoch {epoch}: {len(graphs)} graphs")
        if epoch < 2:
            with multiprocessing.get_context("fork").Pool(
                3, gc.collect
            ) as pool:  # as happens sooner or later
                fresh = pool.map(generate_from, range(GRAPHS // 4 // PER_CALL))
            graphs = graphs[GRAPHS // 4 :] + [graph for call in fresh for graph in call]
