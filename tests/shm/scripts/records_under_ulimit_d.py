"""Loads and shares 200 MB of records with 50 MiB left under `ulimit -d`."""

import resource
import sys
from pathlib import Path

import numpy as np

import onecopy
from helpers.record_classes import Holder

plain = Holder(rows=[bytes(10_000) + b"%d" % number for number in range(20_000)], x=np.ones(50_000))
used = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (50 << 20),) * 2)
print(len(onecopy.load(sys.argv[1])[-1]), onecopy.share(plain).x.sum(), plain.rows[-1][-5:])
