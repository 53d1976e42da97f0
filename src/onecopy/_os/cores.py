"""How many cores this process may keep busy."""

import math
import os
from contextlib import suppress
from pathlib import Path

from onecopy._os.memory_limits import cgroups_of

_QUOTA_FILES = {"cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cgroup2": ["cpu.max"]}


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """Those that it is bound to, as under Slurm, within its cgroup's quota, as in a container."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError):
        for version, folder in cgroups_of(process, "cpu"):
            with suppress(OSError, ValueError):  # no quota here: no file, or the word "max"
                words = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version]).split()
                quota, period = map(int, words)
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores
