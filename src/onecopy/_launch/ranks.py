"""Which job, node and rank a process is, whatever launched it.

Launchers nest, and a process inherits the variables of them all. From the outside in:

    srun  >  mpirun  >  torchrun, DeepSpeed, Accelerate, Lightning, Ray Train  >  mp.spawn

The innermost gives the local rank, and those around it tell the nodes apart. No framework is imported here:
one that the program has not imported did not launch it.
"""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Environment = Mapping[str, str]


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


class _TorchVariables(NamedTuple):
    """The numbers that torchrun and its kin put in the environment. None stands for one that is not set."""

    rank: int | None
    node: int | None
    local_rank: int | None
    local_size: int | None


# Each MPI's variables for the rank, the size, the local rank and the local size.
_OPEN_MPI = tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
_MVAPICH = tuple(f"MV2_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
_MPICH = "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"


def place() -> Place:
    """This process's place. It is not cached, because frameworks set their variables as the program runs."""
    outer, index = place_in(os.environ), _spawn_index()
    if index is None:
        return outer
    size = number_in(os.environ, "LOCAL_WORLD_SIZE") or 1
    return Place("spawn", node=_node_under(outer), local_rank=index, local_size=size if size > 1 else None)


def place_in(environment: Environment) -> Place:
    """The place that these variables give. They may be another process's."""
    task = _mpi_task(environment) or _slurm_task(environment)
    stated = _torch_variables(environment)
    if stated.rank is None and stated.local_rank is None:
        # Without a task, it is a plain process, or Lightning's first rank before `fit`.
        return task or Place(node=stated.node or 0, local_size=stated.local_size)
    if task is None:
        return _torch_place(environment, stated)

    if task.local_size != 1:  # the node may have other tasks, so each task may be a rank itself
        if _adds_nothing_to(task, stated):
            return task
        if stated.local_rank is None:
            # One task may have started these ranks by hand, or all tasks may have inherited one number.
            return Place("torch", node=task.rank or 0, local_rank=stated.rank or 0)
    if stated.local_size is None or stated.node is None:
        stated = stated._replace(node=_node_under(task))
    return _torch_place(environment, stated)


def _node_under(outer: Place) -> int:
    """The node number for the ranks that a process at `outer` starts."""
    return outer.node if outer.rank is None else outer.rank


def _torch_variables(environment: Environment) -> _TorchVariables:
    if "CROSS_RANK" in environment:  # DeepSpeed
        node, local_size = number_in(environment, "CROSS_RANK"), number_in(environment, "LOCAL_SIZE")
    else:
        node = number_in(environment, "NODE_RANK", "GROUP_RANK")
        local_size = number_in(environment, "LOCAL_WORLD_SIZE")
    rank, local_rank = number_in(environment, "RANK"), number_in(environment, "LOCAL_RANK")
    return _TorchVariables(rank, node, local_rank, local_size)


def _adds_nothing_to(task: Place, stated: _TorchVariables) -> bool:
    """Whether torch's variables only repeat the task's numbers, or say no more than RANK=0.

    A script may copy its task's numbers into them, for init_process_group.
    """
    repeats_a_number = stated.local_rank == task.local_rank or stated.rank == task.rank
    is_copied = stated.local_size is None and repeats_a_number
    is_only_rank_zero = stated.rank == 0 and stated.local_rank is None
    return is_copied or is_only_rank_zero


def _torch_place(environment: Environment, stated: _TorchVariables) -> Place:
    """The place that torch's variables give, corrected where a launcher uses them in another sense."""
    rank, node, local_rank, local_size = stated
    if local_size is None and rank == node:
        rank = None  # RANK numbers the nodes here, and the ranks that Lightning starts on one all inherit it
    if local_rank == 0 and rank and local_size and _has_equal_nodes(environment, local_size):
        local_rank = rank % local_size  # `torchrun --virtual-local-rank` gives every rank 0
    return Place("torch", rank, node or 0, local_rank or 0, local_size)


def number_in(environment: Environment, *names: str) -> int | None:
    """The value of the first of these variables that holds a whole number."""
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _has_equal_nodes(environment: Environment, local_size: int) -> bool:
    """Whether the job's size is that of `local_size` ranks on every node."""
    nodes = number_in(environment, "GROUP_WORLD_SIZE") or 0
    return number_in(environment, "WORLD_SIZE") == nodes * local_size


def _task(
    launcher: Literal["slurm", "mpi"], rank: int, node: int, local_rank: int, local_size: int | None
) -> Place:
    """The place of a task, which is a process that srun or mpirun started."""
    if local_size == 1:
        # It may go on to start the node's other ranks, and then its number is that of their node.
        return Place(launcher, node=rank, local_size=1)
    return Place(launcher, rank, node, local_rank, local_size)


def _mpi_task(environment: Environment) -> Place | None:
    for names in _OPEN_MPI, _MVAPICH, _MPICH:
        rank, size, local_rank, local_size = (number_in(environment, name) for name in names)
        is_from_srun = names is _MPICH and local_rank is None  # srun sets PMI_RANK too
        if rank is not None and size != 1 and not is_from_srun:
            return _task("mpi", rank, 0, local_rank or 0, local_size)
    return None


def _slurm_task(environment: Environment) -> Place | None:
    """The place in a Slurm step of several tasks. A batch script has none: it is task 0, but runs alone."""
    rank = number_in(environment, "SLURM_PROCID")
    tasks_in_step = number_in(environment, "SLURM_STEP_NUM_TASKS") or 1  # a batch script has SLURM_NTASKS too
    if rank is None or (rank == 0 and tasks_in_step == 1):
        return None
    node = number_in(environment, "SLURM_NODEID") or 0
    size = _tasks_on(node, environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    if size != 1 and "SLURM_PTY_PORT" in environment:
        size = None  # under `srun --pty bash`, every shell but the first has ended
    return _task("slurm", rank, node, number_in(environment, "SLURM_LOCALID") or 0, size)


def _tasks_on(node: int, counts: str) -> int | None:
    """The number of tasks on a node. In Slurm's `counts`, "4(x2),3" is two nodes of 4 tasks and one of 3."""
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return None


def _spawn_index() -> int | None:
    """This process's index among the children of mp.spawn, if it is one.

    mp.spawn sets no variable. Its child's target is a wrapper, which is given the function and the index.
    """
    if "torch.multiprocessing.spawn" not in sys.modules:
        return None
    process = sys.modules["multiprocessing"].current_process()
    if getattr(getattr(process, "_target", None), "__module__", None) != "torch.multiprocessing.spawn":
        return None
    function, index = process._args[:2]  # Probe.SPAWN_RANK
    is_torchrun = str(getattr(function, "__module__", "")).startswith("torch.distributed.elastic")
    return None if is_torchrun else int(index)


def process_group() -> Any:
    """`torch.distributed`, once it has a default group."""
    distributed: Any = sys.modules.get("torch.distributed")
    return distributed if hasattr(distributed, "is_initialized") and distributed.is_initialized() else None


def rank_key() -> tuple[int, int]:
    """Two numbers that differ between any two ranks of a job, on any nodes, and are the same in each run."""
    if distributed := process_group():
        return distributed.get_rank(), 0
    own = place()
    if own.rank is None and own.launcher in ("slurm", "mpi") and not uses_lightning():
        return own.node, 0  # a task that is alone on its node, and that starts no ranks beside itself
    return (own.local_rank, own.node) if own.rank is None else (own.rank, 0)


def may_have_siblings() -> bool:
    """Whether the job has other ranks that may be on this node. mp.spawn does not say how many it starts."""
    own, distributed = place(), process_group()
    if own.has_siblings:
        return True
    if distributed:
        return own.local_size != 1 and int(distributed.get_world_size()) > 1
    return own.launcher == "spawn" or (
        own.local_size is None and (number_in(os.environ, "WORLD_SIZE") or 1) > 1
    )


def uses_lightning() -> bool:
    return "lightning.fabric" in sys.modules or "lightning_fabric" in sys.modules


def in_loader_worker() -> bool:
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None
