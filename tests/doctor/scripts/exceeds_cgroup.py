"""Joins the given cgroup, and takes more memory than that allows."""

import os
import sys
import time

with open(sys.argv[1] + "/cgroup.procs", "w") as members:
    members.write(str(os.getpid()))
time.sleep(1.5)
taken = b"x" * (600 << 20)
