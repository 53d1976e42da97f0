"""Rolls a small ring under `ulimit -f`, and then asks for more than it allows."""

import resource

import numpy as np

import onecopy

resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20,) * 2)
ring = onecopy.Ring(10)
for _ in range(500):
    ring.append(bytes(100_000))
for call in onecopy.share, ring.append:
    try:
        call(np.ones(2 << 20))
    except MemoryError as error:
        print("`ulimit -f`" in str(error), len(ring))
