"""Stops a build from asking for its rank, or from waiting for ranks that are waiting for it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from onecopy._errors import RankError
from onecopy._sources.spying import spying

# Methods of the group, because `from torch.distributed import get_rank` would escape a spy on the function.
_COLLECTIVES = (
    "barrier monitored_barrier broadcast allreduce allgather reduce gather scatter reduce_scatter alltoall "
    "alltoall_base send recv"
)
_ASKS = (
    "asks torch.distributed for its rank. One rank builds for all, so every rank would get that rank's "
    "shard. Build the whole dataset, and split it afterwards with DistributedSampler."
)
_WAITS = (
    "waits for the other ranks in torch.distributed, while they wait for it. "
    "Remove the barrier or collective call: once() needs none."
)


@contextmanager
def no_ranks(name: str) -> Iterator[None]:
    raised: list[str] = []

    def refuse(fault: str) -> None:
        raised.append(f"{name}, which was given to onecopy.once(), {fault}")
        raise RankError(raised[0])

    distributed = sys.modules.get("torch.distributed")
    group = getattr(distributed, "ProcessGroup", None)
    with ExitStack() as stack:
        stack.enter_context(spying(group, "rank", partial(refuse, _ASKS)))
        stack.enter_context(spying(distributed, "get_node_local_rank", partial(refuse, _ASKS)))
        for method in _COLLECTIVES.split():
            stack.enter_context(spying(group, method, partial(refuse, _WAITS)))
        yield
    if raised:  # and the build caught it, perhaps to fall back on rank 0
        raise RankError(raised[0])
