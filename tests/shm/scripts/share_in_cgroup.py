"""Shares more than a cgroup allows, and prints the error. Arguments: "array" or "records", and the cgroup."""

import os
import sys
from pathlib import Path


def main(kind, cgroup):
    Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
    import numpy as np  # after joining, so that the imports count against the limit

    import onecopy

    try:
        if kind == "array":
            onecopy.share(np.ones(250 << 20, "u1"))
        else:
            onecopy.share([os.urandom(5000) for _ in range(50_000)])
    except MemoryError as error:
        print(error)


main(*sys.argv[1:])
