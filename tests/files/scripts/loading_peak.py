"""Loads a file on two cores. Prints its length, and how far the peak of this process's own memory rose."""

import os
import sys
from pathlib import Path

import pyarrow.parquet  # noqa: F401

import onecopy


def status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) << 10


os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
before = status("VmRSS")
print(len(onecopy.load(sys.argv[1])), status("VmHWM") - before)
