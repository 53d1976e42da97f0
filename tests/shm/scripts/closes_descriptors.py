"""Closes onecopy's descriptors, opens files in their place, and prints what those then hold."""

import os
import sys

import onecopy

onecopy.once(list, range(3000))
os.closerange(3, 256)
files = [open(f"{sys.argv[1]}/{number}.txt", "w+") for number in range(9)]  # noqa: SIM115
rows = onecopy.once(list, range(3000))
if os.fork():
    os.wait()
print({file.read() for file in files}, rows[-1], flush=True)
