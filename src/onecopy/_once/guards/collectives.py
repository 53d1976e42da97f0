"""Stops a build from asking for its rank, or from waiting for ranks that are waiting for it.

Python reaches a collective in three ways: a method of a group, a C++ function that is given a group, or an
operator that is given a group or its name. Each is recognised by its signature, so a collective that a new
release of torch adds is covered. The spies lie at that depth because `from torch.distributed import barrier`
would escape one on the public function.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from onecopy._hooks import Patch
from onecopy._once.guards.call_watch import watching_calls
from onecopy.errors import RankError

# pybind11 puts a function's signature in its docstring.
_RETURNS_WORK = re.compile(r"\) -> \S*\bWork$", re.MULTILINE)
_TAKES_GROUP_AND_TENSORS = re.compile(r"\w+\((?=.*\bProcessGroup\b.*\) ->)(?=.*\bTensor\b.*\) ->)")

_ASKS = (
    "asks torch.distributed for its rank. One rank builds for all, so every rank would get that rank's "
    "shard. Build the whole dataset, and split it afterwards with DistributedSampler."
)
_WAITS = (
    "waits for the other ranks in torch.distributed, while they wait for it. "
    "Remove the barrier or collective call: once() needs none."
)
_JOINS = (
    "starts a process group, and so waits for the other ranks while they wait for it. "
    "Call init_process_group() before once(), or after it."
)

_watching = partial(watching_calls, Patch.COLLECTIVES)


@contextmanager
def no_ranks(name: str) -> Iterator[None]:
    raised: list[str] = []

    def refuse(fault: str) -> None:
        raised.append(f"{name}, which was given to onecopy.once(), {fault}")
        raise RankError(raised[0])

    asks, waits, joins = (partial(refuse, fault) for fault in (_ASKS, _WAITS, _JOINS))
    distributed = sys.modules.get("torch.distributed")
    with ExitStack() as stack:
        if hasattr(distributed, "ProcessGroup") and (native := sys.modules.get("torch._C._distributed_c10d")):
            groups = {*_family(native.ProcessGroup), *_family(native.Backend)}
            methods = {method for group in groups for method in _collective_methods(group)}
            for group in groups:
                stack.enter_context(_watching(group, "rank", asks))
                for method in methods & vars(group).keys():
                    stack.enter_context(_watching(group, method, waits))
            for function in _collective_functions(native):
                stack.enter_context(_watching(native, function, waits))
                stack.enter_context(_watching(distributed, function, waits))
            operators = sys.modules["torch._ops"]
            for kind in operators.OpOverloadPacket, operators.OpOverload:
                stack.enter_context(_watching(kind, "__call__", waits, _is_collective_operator))
            stack.enter_context(_watching(distributed, "get_node_local_rank", asks))
            c10d = sys.modules.get("torch.distributed.distributed_c10d")
            stack.enter_context(_watching(c10d, "rendezvous", joins))
        yield
    if raised:  # and the build caught it, perhaps to fall back on rank 0
        raise RankError(raised[0])


def _family(cls: type) -> Iterator[type]:
    yield cls
    subclass: type
    for subclass in cls.__subclasses__():
        yield from _family(subclass)


@cache
def _collective_methods(group: type) -> list[str]:
    """They return a `Work` to wait on, except for a barrier that does the waiting itself."""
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


def _is_collective_operator(operator: Any, /, *args: object, **kwargs: object) -> bool:
    return _takes_group(str(operator))


@cache
def _takes_group(operator: str) -> bool:
    """`operator` is "namespace.name", and perhaps ".overload"."""
    schemas = sys.modules["torch"]._C._jit_get_schemas_for_operator("::".join(operator.split(".")[:2]))
    return any(
        argument.name == "group_name" or "ProcessGroup" in str(argument.type)
        for schema in schemas
        for argument in schema.arguments
    )
