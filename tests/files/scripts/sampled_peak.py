"""Loads a file on two cores. Prints the peak of its memory and the growing result, above the final result."""

import os
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet  # noqa: F401

import onecopy


def private():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10


def result():
    sizes = {}
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if stat.S_ISREG((file := os.fstat(int(fd))).st_mode) and not os.path.samestat(file, source):
                sizes[file.st_ino] = file.st_size
    return sum(sizes.values())


def sample():
    while not done.wait(0.002):
        samples.append(result() + private())


os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
source, before, samples, done = os.stat(sys.argv[1]), private(), [], threading.Event()
threading.Thread(target=sample).start()
try:
    rows = onecopy.load(sys.argv[1])
finally:
    done.set()
print(max(samples) - before - result())
