"""What onecopy costs a program's other data: the time to import it, and to send private objects."""

import statistics
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from functools import partial
from multiprocessing.reduction import ForkingPickler

import numpy as np

ROUNDS = 9
STATES = "without onecopy", "imported", "beside shared data"


@dataclass
class Sample:
    path: str
    label: int


def measure(state):
    """Prints the seconds to import, to pickle instances, and to pickle a frame."""
    started = time.perf_counter()
    if state != "without onecopy":
        import onecopy
    importing = time.perf_counter() - started
    _shared = onecopy.share([1]) if state == "beside shared data" else None
    import pandas as pd

    samples = [Sample(f"{number}.jpg", number) for number in range(20_000)]
    paths = pd.Series([sample.path for sample in samples], dtype=object)
    frame = pd.DataFrame({"label": np.arange(len(samples)), "path": paths})
    sending = (
        timeit.repeat(partial(ForkingPickler.dumps, each), number=1, repeat=15) for each in (samples, frame)
    )
    print(importing, *map(min, sending))


def main():
    runs = {state: [] for state in STATES}
    for _ in range(ROUNDS):
        for state in STATES:
            output = subprocess.check_output([sys.executable, __file__, state])
            runs[state].append(list(map(float, output.split())))
    medians = {state: list(map(statistics.median, zip(*runs[state], strict=True))) for state in STATES}
    _, plain_instances, plain_frame = medians["without onecopy"]
    print(f"Importing onecopy after NumPy: {1000 * medians['imported'][0]:.0f} ms\n")
    print("| Time to pickle | 20,000 instances | A frame of 20,000 rows |\n|---|---|---|")
    for state in STATES[1:]:
        _, instances, frame = medians[state]
        print(f"| {state.capitalize()} | {instances / plain_instances:.2f}x | {frame / plain_frame:.2f}x |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        main()
