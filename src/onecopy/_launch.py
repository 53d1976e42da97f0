"""Which job, node and rank a process is, whatever launched it.

Launchers nest, and a process inherits the variables of them all. From the outside in:

    srun  >  mpirun  >  torchrun, DeepSpeed, Accelerate, Lightning, Ray Train  >  mp.spawn

The innermost gives the local rank, and those around it tell the nodes apart. No framework is imported here:
one that the program has not imported did not launch it.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

_Environment = Mapping[str, str]


class Place(NamedTuple):
    """Where a process stands in its job. The defaults are those of a plain process."""

    # "torch" is any launcher that sets RANK or LOCAL_RANK.
    launcher: Literal["slurm", "mpi", "torch", "spawn"] | None = None
    rank: int | None = None  # in the whole job, if the launcher says
    node: int = 0  # differs between nodes wherever `rank` is None
    local_rank: int = 0
    local_size: int | None = None  # the ranks on this node, if the launcher says

    @property
    def has_siblings(self) -> bool:
        """Whether other ranks are known to run on this node."""
        return self.local_rank > 0 or (self.local_size or 1) > 1


# The variables for the rank, the size, the local rank and the local size.
_OPEN_MPI = tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
_MVAPICH = tuple(f"MV2_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
_MPICH = "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"

# The variables that name a job. Without the first, its launcher's process does.
_JOB_VARIABLES: dict[str | None, tuple[str, ...]] = {
    "slurm": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    "mpi": ("PMIX_NAMESPACE",),
    "torch": ("MASTER_PORT", "MASTER_ADDR", "TORCHELASTIC_RUN_ID"),
}

_LOOPBACK = "localhost", "127.0.0.1", "::1"

_RANK_OPTION = re.compile(r"--local[-_]rank(=.*)?")
# Lightning adds these to the command line of each rank but the first, under Hydra.
_HYDRA_RANK = re.compile(r"hydra\.(job\.name=train_ddp_process_\d+|run\.dir=.*|output_subdir=.*)")
# The options of a Ray worker that name its node, its cluster, and its own packages and variables.
_RAY_OPTIONS = "--raylet-name=", "--cluster-id=", "--runtime-env-hash="


def place() -> Place:
    """This process's. It is not cached, because frameworks set their variables as the program runs."""
    outer, index = place_in(os.environ), _spawn_index()
    if index is None:
        return outer
    size = _number(os.environ, "LOCAL_WORLD_SIZE") or 1
    node = outer.node if outer.rank is None else outer.rank
    return Place("spawn", None, node, index, size if size > 1 else None)


def place_in(environment: _Environment) -> Place:
    """What the variables say, which may be another process's."""
    task = _mpi_task(environment) or _slurm_task(environment)
    rank, local_rank = _number(environment, "RANK"), _number(environment, "LOCAL_RANK")
    node = _number(environment, "NODE_RANK", "GROUP_RANK")
    local_size = _number(environment, "LOCAL_WORLD_SIZE")
    if "CROSS_RANK" in environment:  # DeepSpeed
        node, local_size = _number(environment, "CROSS_RANK"), _number(environment, "LOCAL_SIZE")
    if rank is None and local_rank is None:
        return task or Place(None, None, node or 0, 0, local_size)  # or Lightning's first rank, before `fit`

    if task is not None:
        # A script may have copied its task's numbers, for init_process_group.
        is_copied = local_size is None and (local_rank == task.local_rank or rank == task.rank)
        if task.local_size != 1 and (is_copied or (local_rank is None and rank == 0)):
            return task
        if task.local_size != 1 and local_rank is None:
            # One task may have started these ranks by hand, or all tasks may have inherited one number.
            return Place("torch", None, task.rank or 0, rank or 0, None)
        if local_size is None or node is None:
            node = task.node if task.rank is None else task.rank
    if local_size is None and rank == node:
        rank = None  # it numbers the nodes, and the ranks that Lightning starts there all inherit it
    if local_rank == 0 and rank and local_size and _has_equal_nodes(environment, local_size):
        local_rank = rank % local_size  # `torchrun --virtual-local-rank` gives every rank 0
    return Place("torch", rank, node or 0, local_rank or 0, local_size)


def _number(environment: _Environment, *names: str) -> int | None:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _has_equal_nodes(environment: _Environment, local_size: int) -> bool:
    return _number(environment, "WORLD_SIZE") == local_size * (_number(environment, "GROUP_WORLD_SIZE") or 0)


def _task(
    launcher: Literal["slurm", "mpi"], rank: int, node: int, local_rank: int, size: int | None
) -> Place:
    if size == 1:
        # It may go on to start the node's other ranks, and then its number is that of their node.
        return Place(launcher, None, rank, 0, 1)
    return Place(launcher, rank, node, local_rank, size)


def _mpi_task(environment: _Environment) -> Place | None:
    for names in _OPEN_MPI, _MVAPICH, _MPICH:
        rank, size, local_rank, local_size = (_number(environment, name) for name in names)
        is_from_srun = names is _MPICH and local_rank is None  # which sets PMI_RANK too
        if rank is not None and size != 1 and not is_from_srun:
            return _task("mpi", rank, 0, local_rank or 0, local_size)
    return None


def _slurm_task(environment: _Environment) -> Place | None:
    """Only a step has ranks. A batch script is task 0 of SLURM_NTASKS, but runs alone."""
    rank = _number(environment, "SLURM_PROCID")
    if rank is None or (rank == 0 and (_number(environment, "SLURM_STEP_NUM_TASKS") or 1) == 1):
        return None
    node = _number(environment, "SLURM_NODEID") or 0
    size = _tasks_on(node, environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    if size != 1 and "SLURM_PTY_PORT" in environment:
        size = None  # under `srun --pty bash`, every shell but the first has ended
    return _task("slurm", rank, node, _number(environment, "SLURM_LOCALID") or 0, size)


def _tasks_on(node: int, counts: str) -> int | None:
    """In Slurm's notation, "4(x2),3" is two nodes of 4 tasks and one of 3."""
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return None


def _spawn_index() -> int | None:
    """mp.spawn sets no variable. Its child's target is a wrapper, given the function and the index."""
    if "torch.multiprocessing.spawn" not in sys.modules:
        return None
    process = sys.modules["multiprocessing"].current_process()
    if getattr(getattr(process, "_target", None), "__module__", None) != "torch.multiprocessing.spawn":
        return None
    function, index = process._args[:2]
    is_torchrun = str(getattr(function, "__module__", "")).startswith("torch.distributed.elastic")
    return None if is_torchrun else int(index)


def _process_group() -> Any:
    """`torch.distributed`, once it has a default group."""
    distributed: Any = sys.modules.get("torch.distributed")
    return distributed if hasattr(distributed, "is_initialized") and distributed.is_initialized() else None


def rank_key() -> tuple[int, int]:
    """Differs between any two ranks of a job, on any nodes, and is the same in each run of it."""
    if distributed := _process_group():
        return distributed.get_rank(), 0
    own = place()
    if own.rank is None and own.launcher in ("slurm", "mpi") and not _uses_lightning():
        return own.node, 0  # a task that is alone on its node, and that starts no ranks beside itself
    return (own.local_rank, own.node) if own.rank is None else (own.rank, 0)


def job_names() -> set[str]:
    """Two ranks on a node are of one job if they have a name in common."""
    own = place()
    names = set() if own.launcher is None else {_job_name(own)}
    if _uses_lightning():
        # Its first rank has no variable before `fit`, and then starts the others as its children.
        if own.local_rank == 0:
            names.add(f"lightning {os.getpid()}")
        elif own.local_size is None and own.launcher == "torch":
            names.add(f"lightning {os.getppid()}")
    return names


def _job_name(own: Place) -> str:
    if own.launcher == "spawn":
        return f"spawn {sys.modules['multiprocessing'].parent_process().pid}"
    variables = _JOB_VARIABLES[own.launcher]
    if variables[0] in os.environ:
        return str([os.environ.get(name) for name in variables])
    return f"launcher {_launcher_pid()}"


def _uses_lightning() -> bool:
    return "lightning.fabric" in sys.modules or "lightning_fabric" in sys.modules


def _launcher_pid() -> int:
    """The nearest ancestor that is not this rank too, as a shell script around the program is."""
    own, pid = place_in(os.environ), os.getppid()
    with suppress(OSError):
        while own.launcher is not None and place_in(_environment_of(pid)) == own:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    return pid


def _environment_of(pid: int) -> _Environment:
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
        return {name: value for name, _, value in entries}


def cores_per_rank() -> int:
    """This rank's share of the job's cores on this node, and no more than the cores that it is bound to."""
    own, cores = place(), os.sched_getaffinity(0)
    total = len(cores)
    if own.launcher is not None:
        with suppress(OSError):  # a launcher that binds its ranks is itself free to run on the cores of all
            free = len(cores | os.sched_getaffinity(_launcher_pid()))
            # Slurm's is free to run on those of other jobs too.
            total = max(total, min(free, _number(os.environ, "SLURM_CPUS_ON_NODE") or free))
    return max(min(len(cores), total // _local_size(own)), 1)


def _local_size(own: Place) -> int:
    """Lightning and mp.spawn do not state it. But ranks that meet on loopback are all on this node."""
    if own.local_size:
        return own.local_size
    if own.launcher is None or os.environ.get("MASTER_ADDR") not in _LOOPBACK:
        return 1
    distributed = _process_group()
    return int(distributed.get_world_size()) if distributed else _number(os.environ, "WORLD_SIZE") or 1


def working_directory() -> str:
    """The same in all ranks of a job: where Hydra may give each its own, the one that they started in."""
    hydra = _hydra_run()
    return str(hydra.runtime.cwd) if hydra is not None and _starts_apart() else _current_directory()


def _current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def _hydra_run() -> Any:
    """Hydra's own settings, if it has moved this process to a run directory."""
    holder = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
    if holder is None or not holder.initialized():
        return None
    output = holder.get().runtime.get("output_dir")
    return holder.get() if output and os.path.realpath(output) == _current_directory() else None


def _starts_apart() -> bool:
    """Whether each rank runs Hydra from scratch. Lightning and mp.spawn hand on their parent's directory."""
    own = place()
    if own.launcher in (None, "spawn"):
        return False
    return own.local_size > 1 if own.local_size else not _uses_lightning()


def command_line() -> list[str]:
    """The script and its arguments, less what differs by rank. In a Ray worker, what names its job."""
    line = _ray_job() or [_script(), *_common_arguments()]
    if (hydra := _hydra_run()) is not None and _starts_apart():
        # These keep apart what the run directory would have: other jobs, and the runs of a sweep.
        line += [_job_name(place()), str(hydra.job.get("num"))]
    return line


def _ray_job() -> list[str]:
    ray = sys.modules.get("ray")
    options = [argument for argument in sys.argv[1:] if argument.startswith(_RAY_OPTIONS)]
    if not options or ray is None or not ray.is_initialized():
        return []
    # RAY_JOB_ID will not do: a worker that was started ahead of its job has a placeholder there.
    return ["ray", ray.get_runtime_context().get_job_id(), *options]


def _script() -> str:
    """`sys.argv[0]` is relative to where the process started. Python keeps a whole path in `__main__`."""
    path = sys.argv[0] if sys.argv else ""
    main = str(getattr(sys.modules.get("__main__"), "__file__", ""))
    if not os.path.isabs(path) and os.path.basename(path) == os.path.basename(main):
        path = main
    if (hydra := _hydra_run()) is not None:
        path = os.path.join(hydra.runtime.cwd, path)  # `runpy` leaves both relative
    return os.path.realpath(path) if os.path.isfile(path) else ""


def _common_arguments() -> Iterator[str]:
    arguments = iter(sys.argv[1:])
    for argument in arguments:
        if found := _RANK_OPTION.fullmatch(argument):
            if not found[1]:
                next(arguments, None)
        elif not _HYDRA_RANK.fullmatch(argument):
            yield argument
