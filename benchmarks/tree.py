"""A tree of 2 million nodes with parent pointers: its memory with 4 workers, a step, and share()'s time.

Memory is measured from outside fresh processes, above the same job with no tree. Each worker walks from
the root to random leaves and back, and is measured after 20,000 walks and after 200,000.
"""

import gc
import multiprocessing
import os
import pickle
import random
import statistics
import subprocess
import sys
import time

if os.environ.get("WITH_NUMPY"):  # as in any torch job. Otherwise importing it counts against onecopy.
    import numpy  # noqa: F401

NODES, MIB = 2_000_000, 1 << 20
WALKS = (20_000, 180_000)


class Node:
    def __init__(self, number, parent):
        self.name, self.value, self.parent, self.children = f"node {number}", number, parent, []


def build(count, branches):
    nodes = [Node(0, None)]
    for number in range(1, count):
        nodes.append(Node(number, nodes[(number - 1) // branches]))
        nodes[-1].parent.children.append(nodes[-1])
    return nodes[0]


def work(root, seed, connection):
    rng = random.Random(seed)
    for walks in WALKS:
        for _ in range(walks):
            node = root
            while children := node.children:
                node = rng.choice(children)
            while node.parent is not None:
                assert node.name == f"node {node.value}"
                node = node.parent
        connection.send(None)
        connection.recv()


def job(kind, workers, method):
    if kind == "shared":
        import onecopy
    root = build(1 if kind == "empty" else NODES, 4)
    if kind == "shared":
        root = onecopy.share(root)
    context = multiprocessing.get_context(method)
    pipes = [context.Pipe() for _ in range(int(workers))]
    for seed, (_, theirs) in enumerate(pipes):
        context.Process(target=work, args=(root, seed, theirs)).start()
    for _ in WALKS:
        for mine, _ in pipes:
            mine.recv()
        print("ready", flush=True)
        sys.stdin.readline()
        for mine, _ in pipes:
            mine.send(None)


def memory(kind, workers, method):
    from onecopy._doctor.measure.job import job_memory

    def run(kind):
        command, readings = [sys.executable, __file__, kind, str(workers), method], []
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
            while child.stdout.readline() == b"ready\n":
                readings.append(job_memory(child.pid) / MIB)
                child.stdin.write(b"\n")
        assert child.returncode == 0
        return readings

    return [full - empty for full, empty in zip(run(kind), run("empty"), strict=True)]


def memory_row(method, with_numpy, alone):
    os.environ["WITH_NUMPY"] = with_numpy
    (early, late), one = memory("shared", 4, method), memory("shared", 1, method)[-1]
    print(
        f"| {method}{with_numpy} | {early:.0f} | {late:.0f} | {late / alone:.0%} | {(late - one) / 3:.1f} |"
    )


def step_nanoseconds(root, choices):
    started, steps = time.perf_counter(), 0
    for path in choices:
        node = root
        for choice in path:
            children = node.children
            if choice >= len(children):
                break
            node = children[choice]
            steps += 1
    return (time.perf_counter() - started) / steps * 1e9


def speed(branches):
    import onecopy

    rng, rounds = random.Random(0), []
    exact = onecopy.share(build(NODES, branches), exact=True)
    plain = build(NODES, branches)
    gc.collect()
    gc.freeze()
    for _ in range(3):
        started = time.perf_counter()
        pickle.dumps(plain)
        middle = time.perf_counter()
        shared = onecopy.share(plain, exact=False)
        rounds.append((time.perf_counter() - middle) / (middle - started))
    steps = []
    for _ in range(9):
        choices = [rng.choices(range(branches), k=24) for _ in range(20_000)]
        few = choices[: 200_000 // branches]  # a fresh copy of a long list of children takes long
        steps.append(
            [step_nanoseconds(*pair) for pair in ((plain, choices), (shared, few), (exact, choices))]
        )
    theirs, *ours = map(statistics.median, zip(*steps, strict=True))
    cells = " | ".join(f"{each:,.0f} ({each / theirs:.1f}x)" for each in ours)
    print(f"| {branches:,} | {theirs:.0f} | {cells} | {statistics.median(rounds):.2f}x |", flush=True)
    gc.unfreeze()


if __name__ == "__main__" and len(sys.argv) > 1:
    job(*sys.argv[1:])
elif __name__ == "__main__":
    alone = memory("plain", 0, "fork")[-1]
    print(f"The plain tree in one process: {alone:.0f} MiB\n")
    print("| MiB, 4 workers | after 20,000 walks | after 200,000 | of the plain tree | each added worker |")
    print("|---|---|---|---|---|")
    for start_method, with_numpy in (("fork", ""), ("spawn", ""), ("spawn", ", in a job that has NumPy")):
        memory_row(start_method, with_numpy, alone)
    print(
        "\n| children per node | plain step, ns | fresh copies | exact=True | share() against pickle.dumps |"
    )
    print("|---|---|---|---|---|")
    for count in (2, 10, 100, 1000, 7000):
        speed(count)
