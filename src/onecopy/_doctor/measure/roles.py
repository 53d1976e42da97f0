"""Tells from outside what part a process plays in its job."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from _onecopy_startup import options
from onecopy._doctor.measure import process_memory
from onecopy._launch import ranks

LOADER_WORKER = "pt_data_worker"  # torch gives its workers this name (Probe.WORKER_NAMES)
CHECK = "onecopy-check"  # the name of the children in which `verify` and `onecopy run` compare samples

_RANK_THREADS = "pt_gloo", "gloo_", "pt_nccl"  # mp.spawn's ranks have no variable to go by
_SPAWNED = "multiprocessing.spawn", "popen_loky_posix"
_FORK_SERVER = "multiprocessing.forkserver"
_HELPERS = _FORK_SERVER, "resource_tracker", "torch_shm_manager"


class Invocation(NamedTuple):
    """A process's arguments, and its place in a launch. They stay the same until it runs another program."""

    arguments: list[str]
    place: ranks.Place
    is_under_run: bool

    def mentions(self, *words: str) -> bool:
        return any(word in argument for argument in self.arguments for word in words)


def invocation_of(process: psutil.Process) -> Invocation:
    arguments, environment = process.cmdline(), {}  # first, so that an exec in between shows as a change
    with suppress(psutil.AccessDenied):
        environment = process.environ()
    return Invocation(arguments, ranks.place_in(environment), bool(environment.get(options.VARIABLE)))


def start_method_of(invocation: Invocation, status: process_memory.ProcessStatus) -> str | None:
    """The process's start method, or None unless Python's multiprocessing or a fork made it."""
    if status.is_forked:
        return "forkserver" if invocation.mentions(_FORK_SERVER) else "fork"
    return "spawn" if invocation.mentions(*_SPAWNED) else None


def role_of(
    pid: int, invocation: Invocation, status: process_memory.ProcessStatus, python_above: Invocation | None
) -> str:
    """A Python process's role. `python_above` is its nearest Python ancestor in the job."""
    if status.name == LOADER_WORKER:
        return "worker"
    if status.name == CHECK:
        return "helper"
    start = start_method_of(invocation, status)
    if start is None and invocation.mentions(*_HELPERS):
        return "helper"
    if python_above is None:
        has_own_rank = _is_task(invocation.place)
    else:
        has_own_rank = (
            start is None and invocation.place.launcher is not None and invocation.place != python_above.place
        )
    if has_own_rank or any(name.startswith(_RANK_THREADS) for name in process_memory.thread_names(pid)):
        return "rank"
    if python_above is None:
        return "main"
    return "worker" if start else "other"


def _is_task(place: ranks.Place) -> bool:
    """Whether it is one of several that srun or mpirun started on this node. Those are not Python."""
    return place.launcher in ("slurm", "mpi") and place.has_siblings


def _is_launched(place: ranks.Place, parent: int, parents_place: ranks.Place) -> bool:
    """Whether the process is a rank that its parent launched.

    Raises PermissionError for a launcher that cannot be measured, such as Slurm's, which is root's.
    """
    if place.launcher != "torch" and not _is_task(place):
        return False
    is_python = b"python" in process_memory.read(parent, "maps")
    return is_python or _is_task(place) or parents_place.launcher == "torch"


def root_of(process: psutil.Process) -> psutil.Process:
    """The first process of the job that this one is a worker or a rank of."""
    with suppress(psutil.Error, OSError):
        while (parent := process.parent()) is not None:
            invocation, above = invocation_of(process), invocation_of(parent)
            status = process_memory.status_of(process.pid)
            is_child = start_method_of(invocation, status) is not None or invocation.mentions(_FORK_SERVER)
            is_launched = _is_launched(invocation.place, parent.pid, above.place)
            if parent.pid == 1 and not is_launched and b"python" not in process_memory.read(1, "maps"):
                break  # it is an orphan
            if not is_child and not is_launched:
                break
            process = parent
    return process
