"""Prints the modules that asking about the launcher imports, and any framework that onecopy did."""

import sys

from onecopy import _launch

before = set(sys.modules)
_launch.job_names(), _launch.rank_key(), _launch.command_line(), _launch.cores_per_rank()
print(*sys.modules.keys() - before, *before & {"torch", "ray", "hydra", "lightning", "psutil"})
