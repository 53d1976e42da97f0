"""Loads a file as float32, and prints how far the peak of memory rose."""

import sys
from pathlib import Path

import torch

import onecopy


def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


before = peak()
x = onecopy.load(sys.argv[1], dtype=torch.float32)
assert torch.utils.data.TensorDataset(x)[len(x) - 1] == (1,)
print(peak() - before)
