"""Prints the modules that asking about the launcher imports, and any framework that onecopy did."""

import sys

from onecopy._launch.command_line import command_line
from onecopy._launch.jobs import cores_per_rank, job_names
from onecopy._launch.ranks import rank_key

before = set(sys.modules)
job_names(), rank_key(), command_line(), cores_per_rank()
print(*sys.modules.keys() - before, *before & {"torch", "ray", "hydra", "lightning", "psutil"})
