"""Which processes on a node belong to one job, and each rank's share of its cores."""

import os
import sys
from contextlib import suppress

from onecopy._launch.ranks import (
    Environment,
    Place,
    number_in,
    place,
    place_in,
    process_group,
    uses_lightning,
)
from onecopy._os import procfs

# For each launcher, the variables that name a job. If the first is unset, the launcher's process id names it.
_JOB_VARIABLES: dict[str | None, tuple[str, ...]] = {
    "slurm": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    "mpi": ("PMIX_NAMESPACE",),
    "torch": ("MASTER_PORT", "MASTER_ADDR", "TORCHELASTIC_RUN_ID"),
}

# The options of a Ray worker that name its node, its cluster, and its own packages and variables.
_RAY_OPTIONS = "--raylet-name=", "--cluster-id=", "--runtime-env-hash="

_LOOPBACK = "localhost", "127.0.0.1", "::1"

_IMPORTER = os.getpid()  # forked children inherit it


def job_names() -> set[str]:
    """The names of this process's job. Two ranks on a node are of one job if they have a name in common."""
    own = place()
    names = set() if own.launcher is None else {job_name(own)}
    if uses_lightning():
        # Its first rank has no variable before `fit`, and then starts the others as its children.
        if own.local_rank == 0:
            names.add(f"lightning {os.getpid()}")
        elif own.local_size is None and own.launcher == "torch":
            names.add(f"lightning {os.getppid()}")
    return names


def parent_pid() -> int | None:
    """The process that started this one by a fork or through multiprocessing, if one did."""
    process = sys.modules.get("multiprocessing.process")
    if process is not None and (parent := process.parent_process()) is not None:
        return int(parent.pid)
    return None if os.getpid() == _IMPORTER else os.getppid()


def family_names() -> list[str]:
    """`job_names`, and names that join a process to its own children. The most widely known comes first."""
    names = sorted(job_names(), key=lambda name: name.startswith("lightning") == bool(place().local_size))
    if job := ray_job():
        names.append(str(job))
    return names + [f"process {pid}" for pid in (parent_pid(), _IMPORTER, os.getpid()) if pid]


def ray_job() -> list[str]:
    """What identifies a Ray worker's job and node. Empty in any other process."""
    ray = sys.modules.get("ray")
    options = [argument for argument in sys.argv[1:] if argument.startswith(_RAY_OPTIONS)]
    if not options or ray is None or not ray.is_initialized():
        return []
    # RAY_JOB_ID will not do: a worker that was started ahead of its job has a placeholder there.
    return ["ray", ray.get_runtime_context().get_job_id(), *options]


def job_name(own: Place) -> str:
    if own.launcher == "spawn":
        return f"spawn {sys.modules['multiprocessing'].parent_process().pid}"
    variables = _JOB_VARIABLES[own.launcher]
    if variables[0] in os.environ:
        return str([os.environ.get(name) for name in variables])
    return f"launcher {_launcher_pid()}"


def _launcher_pid() -> int:
    """The nearest ancestor whose variables give another place. That skips a shell script around the rank."""
    own, pid = place_in(os.environ), os.getppid()
    with suppress(OSError):
        while own.launcher is not None and place_in(_environment_of(pid)) == own:
            pid = procfs.stat_of(pid).parent
    return pid


def _environment_of(pid: int) -> Environment:
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
        return {name: value for name, _, value in entries}


def cores_per_rank() -> int:
    """This rank's share of the job's cores on this node, and no more than the cores that it is bound to."""
    own, cores = place(), os.sched_getaffinity(0)
    total = len(cores)
    if own.launcher is not None:
        with suppress(OSError):  # a launcher that binds its ranks may itself run on the cores of all
            launcher_cores = len(cores | os.sched_getaffinity(_launcher_pid()))
            # Slurm's launcher may run on those of other jobs too.
            allotted = number_in(os.environ, "SLURM_CPUS_ON_NODE") or launcher_cores
            total = max(total, min(launcher_cores, allotted))
    return max(min(len(cores), total // _local_size(own)), 1)


def _local_size(own: Place) -> int:
    """The number of ranks on this node.

    Lightning and mp.spawn do not state it, but ranks that meet on loopback are all on this node.
    """
    if own.local_size:
        return own.local_size
    if own.launcher is None or os.environ.get("MASTER_ADDR") not in _LOOPBACK:
        return 1
    distributed = process_group()
    return int(distributed.get_world_size()) if distributed else number_in(os.environ, "WORLD_SIZE") or 1
