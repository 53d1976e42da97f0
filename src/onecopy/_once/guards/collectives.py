"""Stops a build from asking for its rank, or from waiting for ranks that are waiting for it.

Python reaches a collective in three ways: a method of a group, a C++ function that is given a group, or an
operator that is given a group or its name. Each is recognised by its signature, so a collective that a new
release of torch adds is covered. The call watchers lie at that depth because one on the public function would
miss the calls after `from torch.distributed import barrier`.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from onecopy._hooks import Patch
from onecopy._once.guards.call_watch import watching_calls
from onecopy.errors import RankError

# pybind11 puts a function's signature in its docstring.
_RETURNS_WORK = re.compile(r"\) -> \S*\bWork$", re.MULTILINE)
_TAKES_GROUP_AND_TENSORS = re.compile(r"\w+\((?=.*\bProcessGroup\b.*\) ->)(?=.*\bTensor\b.*\) ->)")

ASKS_FOR_RANK = (
    "asks torch.distributed for its rank. One rank builds for all, so every rank would get that rank's "
    "shard. Build the whole dataset, and split it afterwards with DistributedSampler."
)
_WAITS_FOR_RANKS = (
    "waits for the other ranks in torch.distributed, while they wait for it. "
    "Remove the barrier or collective call: once() needs none."
)
_STARTS_GROUP = (
    "starts a process group, and so waits for the other ranks while they wait for it. "
    "Call init_process_group() before once(), or after it."
)

_watching = partial(watching_calls, Patch.COLLECTIVES)


@contextmanager
def forbidding_collectives(name: str, may_ask_rank: bool = False) -> Iterator[None]:
    """Raise `RankError` if the build called `name` asks for its rank, runs a collective or starts a group."""
    first_error: str | None = None

    def refuse(fault: str) -> None:
        nonlocal first_error
        if first_error is None:
            first_error = f"{name}, which was given to onecopy.once(), {fault}"
        raise RankError(first_error)

    with watching_collectives(refuse, may_ask_rank):
        yield
    # Raise again if the build swallowed the error, perhaps to fall back on rank 0.
    if first_error is not None:
        raise RankError(first_error)


@contextmanager
def watching_collectives(on_use: Callable[[str], None], may_ask_rank: bool = False) -> Iterator[None]:
    """Call `on_use` before each such step, with the words for it."""

    def report(fault: str, /, *args: object, **kwargs: object) -> None:
        on_use(fault)

    asks, waits, joins = (
        partial(report, fault) for fault in (ASKS_FOR_RANK, _WAITS_FOR_RANKS, _STARTS_GROUP)
    )

    def on_operator(operator: object, /, *args: object, **kwargs: object) -> None:
        if _takes_group(str(operator)):
            waits()

    distributed = sys.modules.get("torch.distributed")
    with ExitStack() as stack:
        if hasattr(distributed, "ProcessGroup") and (native := sys.modules.get("torch._C._distributed_c10d")):
            groups = {*_with_subclasses(native.ProcessGroup), *_with_subclasses(native.Backend)}
            methods = {method for group in groups for method in _collective_methods(group)}
            for group in groups:
                if not may_ask_rank:
                    stack.enter_context(_watching(group, "rank", asks))
                for method in methods & vars(group).keys():
                    stack.enter_context(_watching(group, method, waits))
            for function in _collective_functions(native):
                stack.enter_context(_watching(native, function, waits))
                stack.enter_context(_watching(distributed, function, waits))
            operators = sys.modules["torch._ops"]
            for kind in operators.OpOverloadPacket, operators.OpOverload:
                stack.enter_context(_watching(kind, "__call__", on_operator))
            if not may_ask_rank:
                stack.enter_context(_watching(distributed, "get_node_local_rank", asks))
            c10d = sys.modules.get("torch.distributed.distributed_c10d")
            stack.enter_context(_watching(c10d, "rendezvous", joins))
        yield


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclass: type
    for subclass in cls.__subclasses__():
        yield from _with_subclasses(subclass)


@cache
def _collective_methods(group: type) -> list[str]:
    """The names of a group's collectives. They return a `Work`, except for a barrier that itself waits."""
    return [
        name
        for name, member in vars(group).items()
        if callable(member) and (name.endswith("barrier") or _RETURNS_WORK.search(member.__doc__ or ""))
    ]


@cache
def _collective_functions(native: Any) -> list[str]:
    return [
        name
        for name, member in vars(native).items()
        if callable(member) and _TAKES_GROUP_AND_TENSORS.match(member.__doc__ or "")
    ]


@cache
def _takes_group(operator: str) -> bool:
    """Whether an operator, given as "namespace.name" and perhaps ".overload", takes a group or its name."""
    schemas = sys.modules["torch"]._C._jit_get_schemas_for_operator("::".join(operator.split(".")[:2]))
    return any(
        argument.name == "group_name" or "ProcessGroup" in str(argument.type)
        for schema in schemas
        for argument in schema.arguments
    )
