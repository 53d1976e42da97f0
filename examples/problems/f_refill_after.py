"""A ring's workers write the new graphs straight to shared memory."""

import time

import onecopy

GRAPHS, PER_CALL = 400_000, 1000


def generate(rng):
    return [
        {"x": rng.random((4, 2)), "edges": [(0, n), (n, 1)]} for n in rng.integers(4, size=PER_CALL).tolist()
    ]


if __name__ == "__main__":
    graphs = onecopy.Ring(GRAPHS)
    graphs.refill(generate, GRAPHS // PER_CALL, workers=3, seed=0)
    for epoch in range(3):
        time.sleep(3)  # stands for training
        print(f"epoch {epoch}: {len(graphs)} graphs")
        if epoch < 2:
            graphs.refill(generate, GRAPHS // 4 // PER_CALL, workers=3, seed=0)
