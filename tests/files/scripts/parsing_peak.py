"""Loads 400,000 records, and prints how far the peak of memory rose."""

import sys
from pathlib import Path

import onecopy


def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


before = peak()
assert len(onecopy.load(sys.argv[1])) == 400_000
print(peak() - before)
