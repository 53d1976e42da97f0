"""A job that grows by 4 MiB a step: as a "leak", or by "filling" a buffer that it has from the start."""

import sys
import time

import numpy as np

kept, buffer = [], np.zeros(1 << 30, "u1")
for at in range(80):
    if sys.argv[1] == "leak":
        kept.append(b"x" * (4 << 20))
    else:
        buffer[at << 22 : at + 1 << 22] = 1
    time.sleep(0.08)
