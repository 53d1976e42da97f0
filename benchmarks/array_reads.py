"""What does it cost to read a tensor in a record, and one step of a long episode?

Each figure is the best of 15 turns.
"""

import time

import numpy as np
import torch

import onecopy

FIELDS, RECORDS, EPISODES, STEPS, TURNS = 8, 2000, 16, 128, 15


def best(cases):
    """Each function's least time, in microseconds. They take turns."""
    seen = {name: [] for name in cases}
    for _ in range(TURNS):
        for name, function in cases.items():
            started = time.perf_counter()
            function()
            seen[name].append(1e6 * (time.perf_counter() - started))
    return {name: min(times) for name, times in seen.items()}


def read_all(rows):
    for _ in rows:
        pass


def fields():
    def reader(make, exact):
        rows = onecopy.share([[make(16) for _ in range(FIELDS)] for _ in range(RECORDS)], exact=exact)
        return lambda: read_all(rows)

    array = np.ones(16, np.float32)
    cases = {"`torch.from_numpy`": lambda: read_all(map(torch.from_numpy, [array] * (FIELDS * RECORDS)))}
    for exact in False, True:
        cases[f"A tensor, `exact={exact}`"] = reader(torch.ones, exact)
        cases[f"An array, `exact={exact}`"] = reader(np.ones, exact)
    times = best(cases)
    print("| One of 16 numbers | µs | Against `from_numpy` |\n|---|---|---|")
    for name, total in times.items():
        print(f"| {name} | {total / FIELDS / RECORDS:.2f} | {total / times['`torch.from_numpy`']:.2f}x |")


def steps():
    """An episode has 1,024 frames of 12 KiB, with actions and rewards. The ring has wrapped round twice."""

    def episode(number):
        frames = np.full((1024, 64, 64, 3), number % EPISODES, np.uint8)
        return {
            "obs": frames,
            "action": np.zeros((1024, 6), np.float32),
            "reward": np.zeros(1024, np.float32),
        }

    def reader(episodes):
        def read():
            for number, step in picks:
                assert episodes[number]["obs"][step][0, 0, 0] == number

        return read

    picks = np.random.default_rng(0).integers([EPISODES, 1024], size=(STEPS, 2)).tolist()
    ring = onecopy.Ring(EPISODES)
    ring.extend(map(episode, range(3 * EPISODES)))
    listed = onecopy.share(list(map(episode, range(EPISODES))), exact=False)
    times = best(
        {"`SharedList`": reader(listed), "`Ring`": reader(ring), "A snapshot": reader(ring.snapshot())}
    )
    print("\n| One step of a 12 MiB episode | µs | Against a `SharedList` |\n|---|---|---|")
    for name, total in times.items():
        print(f"| {name} | {total / STEPS:.1f} | {total / times['`SharedList`']:.1f}x |")


if __name__ == "__main__":
    fields()
    steps()
