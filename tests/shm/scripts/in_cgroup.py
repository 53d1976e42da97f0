"""Jobs that run short of memory. Arguments: a cgroup, one of the functions here, and its arguments."""

import multiprocessing
import os
import sys
import warnings
from pathlib import Path

import numpy as np

import onecopy
from onecopy._os.memory_limits import headrooms

FORK = multiprocessing.get_context("fork")


def enter():
    with open(sys.argv[1] + "/cgroup.procs", "w") as members:
        members.write(str(os.getpid()))


def run_all(count, work):
    processes = [FORK.Process(target=work) for _ in range(count)]
    [process.start() for process in processes], [process.join() for process in processes]
    assert [process.exitcode for process in processes] == [0] * count


def fill_cache():
    enter()
    _model, cache, said = np.ones(100 << 20, "u1"), onecopy.Cache(390 << 20), onecopy.Ring(99)
    warnings.showwarning = lambda message, *_: said.append(str(message))

    def fill():
        for number in range(100):
            cache[os.getpid(), number] = bytes(100_000)

    for _ in range(12):
        run_all(4, fill)
    _validation = np.ones(70 << 20, "u1")
    assert 100 << 20 < cache.bytes < 220 << 20
    assert all(cache[key] == bytes(100_000) for key in cache)
    print(*said, sep="\n")


def fill_ring():
    enter()
    ring, refused = onecopy.Ring(10**6), onecopy.zeros(1, bool)

    def write():
        try:
            for _ in range(100):
                ring.append(b"x" * 100_000)
        except MemoryError as error:
            refused[0] = "cgroup's limit" in str(error)

    while not refused[0]:
        run_all(4, write)
    print(ring.bytes >> 20, all(record == b"x" * 100_000 for record in ring))


def roll_ring():
    enter()
    ring = onecopy.Ring(200)
    ring.extend(bytes(100_000) for _ in range(400))
    _others = np.ones(min(headrooms()).free - (12 << 20), "u1")
    for _ in range(2000):
        ring.append(bytes(100_000))
    print(len(ring))


def generate(rng):
    return (bytes(1 << 20) for _ in range(300))


def refill():
    enter()
    try:
        onecopy.Ring(10**6).refill(generate, 2, workers=2)
    except MemoryError as error:
        print(error)


def take_together(make):
    barrier, refused = FORK.Barrier(4), onecopy.Ring(9)

    def work():
        source = np.full(150 << 18, os.getpid(), "u4")  # equal ones might merge, and then fit
        enter(), barrier.wait()
        try:
            _kept = onecopy.share(source) if make == "share" else onecopy.zeros(150 << 20, "u1")
        except MemoryError:
            refused.append(1)
        barrier.wait(60)

    run_all(4, work)
    print(len(refused))


def exceed_memory_high():
    source = np.ones(300 << 20, "u1")
    enter()
    try:
        onecopy.share(source)
    except MemoryError as error:
        print(error)


def fill_kernel_caches(folder):
    source = np.ones(300 << 20, "u1")
    enter()
    for number in range(400_000):  # as a walk through a large dataset does
        os.access(f"{folder}/{number:0200}", os.F_OK)
    assert int(Path(sys.argv[1], "memory.current").read_text()) > 130 << 20
    print(onecopy.share(source).all())


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
