"""What does a random read cost under exact=True, beside a fresh copy? Each figure is a median.

With the `src` folder of a built checkout of another release as its argument, it also compares plain share()
with that release's. Each of the two then has a process of its own, and they take turns.
"""

import gc
import os
import random
import statistics
import subprocess
import sys
import time

READS, BATCH, ROUNDS = 50_176, 512, 31


def one_by_one(store, indices):
    for index in indices:
        store[index]


def in_batches(store, indices):
    for start in range(0, len(indices), BATCH):
        [store[index] for index in indices[start : start + BATCH]]


def nanoseconds(read, store, rng):
    indices = rng.choices(range(len(store)), k=READS)
    started = time.perf_counter()
    read(store, indices)
    return (time.perf_counter() - started) / READS * 1e9


def compared(measure_first, measure_second):
    """The medians of two measures, and that of their ratio within a round."""
    rounds = [(measure_first(), measure_second()) for _ in range(ROUNDS + 1)][1:]
    first, second = map(statistics.median, zip(*rounds, strict=True))
    return f"{first:.0f} | {second:.0f} ({statistics.median(b / a for a, b in rounds):.2f}x)"


def exact_beside_fresh(name, make):
    from onecopy import share

    fresh, exact, rng = share(make(), exact=False), share(make(), exact=True), random.Random(0)
    assert fresh[:2000] == exact[:2000] == make()[:2000]
    gc.collect()
    cells = [
        compared(lambda: nanoseconds(read, fresh, rng), lambda: nanoseconds(read, exact, rng))  # noqa: B023
        for read in (one_by_one, in_batches)
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def serve(path):
    """Time one step for each line of input, with whichever onecopy is on the path."""
    import pickle

    from onecopy import share

    with open(path, "rb") as file:
        plain = pickle.load(file)
    shared, rng = share(plain), random.Random(0)
    gc.collect()
    gc.freeze()
    for line in sys.stdin:
        if line == "read\n":
            print(nanoseconds(one_by_one, shared, rng), flush=True)
        else:
            started = time.perf_counter()
            share(plain)
            print((time.perf_counter() - started) * 1e3, flush=True)


def beside_release(name, make, source):
    import pickle
    import tempfile

    def ask(server, step):
        server.stdin.write(f"{step}\n")
        server.stdin.flush()
        return float(server.stdout.readline())

    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(make(), file)
        file.flush()
        command, pipes = [sys.executable, __file__, "--serve", file.name], subprocess.PIPE
        old, new = (
            subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, env=os.environ | path)
            for path in ({"PYTHONPATH": source}, {})
        )
        with old, new:
            cells = [compared(lambda: ask(old, step), lambda: ask(new, step)) for step in ("read", "share")]  # noqa: B023
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        sys.exit(serve(sys.argv[2]))
    from inputs import INPUTS

    print(f"| random read, ns | fresh | exact | fresh, {BATCH} held | exact |\n|---|---|---|---|---|")
    for label, maker in INPUTS.items():
        exact_beside_fresh(label, maker)
    if len(sys.argv) > 1:
        print(
            "\n| plain share | read then, ns | read now | share then, ms | share now |\n|---|---|---|---|---|"
        )
        for label, maker in INPUTS.items():
            beside_release(label, maker, sys.argv[1])
