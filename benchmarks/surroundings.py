"""What onecopy costs on a busy or limited machine: a load beside many descriptors, and address space."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import numpy as np
import psutil

import onecopy

PROCESSES, EACH = 5, 19_000
ARRAYS, ARRAY_SIZE = 8192, 64 << 10
HOLDER = """
import os, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
held = [{opening} for _ in range({count})]
print(flush=True)
sys.stdin.read()
"""


def seconds_to_load():
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.write('{"a": 1}\n')
        file.flush()
        time.sleep(0.05)  # load() waits for a file that has only just been written
        started = time.perf_counter()
        assert onecopy.load(file.name) == [{"a": 1}]
        return time.perf_counter() - started


def loading():
    print("| Beside | Loading 9 bytes |\n|---|---|")
    for label, opening in ("nothing", None), ("files", "os.dup(0)"), ("Unix sockets", "socket.socket(1)"):
        with ExitStack() as stack:
            for _ in range(PROCESSES if opening else 0):
                command = [sys.executable, "-c", HOLDER.format(opening=opening, count=EACH)]
                holder = stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1))
                assert holder.stdout.readline()
            seconds = statistics.median(seconds_to_load() for _ in range(7))
        count = f"{PROCESSES * EACH:,} " if opening else ""
        print(f"| {count}{label} | {1000 * seconds:,.1f} ms |")


def holding():
    shared = onecopy.share([np.full(ARRAY_SIZE, number % 256, np.uint8) for number in range(ARRAYS)])
    shuffled = random.Random(0).sample(range(ARRAYS), ARRAYS)
    print("\n| Arrays held | Their size | Address space |\n|---|---|---|")
    for label, order in (
        ("all, in order", range(ARRAYS)),
        ("all, shuffled", shuffled),
        ("100", shuffled[:100]),
    ):
        before = psutil.Process().memory_info().vms
        kept = [shared[number] for number in order]
        grown = psutil.Process().memory_info().vms - before
        print(f"| {label} | {len(kept) * ARRAY_SIZE >> 20:,} MiB | {grown >> 20:,} MiB |")
        del kept


if __name__ == "__main__":
    loading()
    holding()
