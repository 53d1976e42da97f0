"""Two gloo ranks, which call each collective that torch has inside a build."""

import inspect
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import onecopy

# They take a group, and neither wait for it nor depend on the rank.
LOCAL = ("get_", "destroy_", "shrink_group")

calls = {}


def call_by_name(name):
    return sys.modules["__main__"].__dict__["calls"][name]()


def arguments(function):
    """Valid ones, by their names. A name that is missing here fails the test."""
    other = 1 - dist.get_rank()
    peer = other if any(word in function.__name__ for word in ("send", "recv")) else 0
    one, two, group = torch.ones(1), torch.ones(2), dist.group.WORLD
    whole, part = (two, one) if "gather" in function.__name__ else (one, two)
    if "to_all" in function.__name__:
        whole = part = two
    known = {
        **dict.fromkeys(["tensor", "self"], two),
        **dict.fromkeys(["tensors", "inputs", "coalesced"], (two,)),
        **dict.fromkeys(["output", "output_tensor"], whole),
        **dict.fromkeys(["input", "input_tensor"], part),
        **dict.fromkeys(["tensor_list", "input_list", "input_tensor_list", "output_tensor_list"], (one, one)),
        **dict.fromkeys(["object_list", "scatter_object_output_list"], (None, None)),
        **dict.fromkeys(["src", "dst"], peer),
        **dict.fromkeys(["gather_dim", "scatter_dim"], 0),
        **dict.fromkeys(["output_split_sizes", "input_split_sizes"], (1, 1)),
        "output_tensor_lists": ([one, one], [one, one]),
        "src_dst": (1, 0),
        "reduceOp": "sum",
        "obj": 1,
        "group_size": 1,
        "group": group,
    }
    given = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is parameter.empty or name in ("src", "dst", "group", "group_size"):
            given[name] = list(known[name]) if type(known[name]) is tuple else known[name]
    if "coalesced" in function.__name__ and "self" in given:
        given["self"] = [two]
    if "inputs" in given:
        given["scatter_dim"] = [0]
    return given


def collectives_of(module):
    for name, function in vars(module).items():
        if not inspect.isfunction(function) or name.startswith(("_", *LOCAL)):
            continue
        is_own = function.__module__ in (module.__name__, "torch.distributed.distributed_c10d")
        if is_own and "group" in inspect.signature(function).parameters:
            yield name, function


def error_of(name):
    try:
        onecopy.once(call_by_name, name)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def check_refused():
    group, ones = dist.group.WORLD, torch.ones(2)
    for module in dist, functional:
        for name, function in collectives_of(module):
            # These stand in for the public ones while torch.compile traces, and call the others.
            if not name.endswith("_inplace"):
                calls[f"{module.__name__}.{name}"] = partial(function, **arguments(function))
    assert len(calls) > 30
    assert "torch.distributed.all_gather_into_tensor" in calls
    operator = torch.ops._c10d_functional.all_reduce
    calls.update(
        batch=partial(dist.batch_isend_irecv, [dist.P2POp(dist.irecv, ones, 1 - dist.get_rank())]),
        new_group=dist.new_group,
        backend=partial(lambda backend: backend.barrier(), group._get_backend(torch.device("cpu"))),
        operator=partial(operator, ones, "sum", group.group_name),
        overload=partial(operator.default, ones, "sum", group.group_name),
        helper=lambda: dist._broadcast_coalesced(group, [ones], 1024),
        model=partial(torch.nn.parallel.DistributedDataParallel, torch.nn.Linear(1, 1)),
        thread=lambda: ThreadPoolExecutor().submit(dist.barrier).result(),
    )
    for name in calls:
        assert "which was given to onecopy.once()" in (error := error_of(name)), (name, error)
        dist.barrier()
    print(len(calls), "refused")


def check_other_threads():
    """While a build runs, the main thread and one that it starts go on with their collectives."""
    started, finish, total = threading.Event(), threading.Event(), torch.ones(1)
    name = f"waits in rank {dist.get_rank()}"
    calls[name] = lambda: (started.set(), finish.wait(60), torch.ops.aten.add(total, 0).item())[-1]
    with ThreadPoolExecutor() as builder, ThreadPoolExecutor() as later:
        result = builder.submit(onecopy.once, call_by_name, name)
        started.wait()
        try:
            dist.all_reduce(total)
            later.submit(dist.all_reduce, total).result()
            total += functional.all_reduce(total, "sum", dist.group.WORLD)
        finally:
            finish.set()
        assert result.result() == 12


def watched_functions():
    owners = dist.ProcessGroup, torch._ops.OpOverload, threading.Thread, os
    return [{name: member for name, member in vars(owner).items() if callable(member)} for owner in owners]


def main(rank, address):
    warnings.simplefilter("ignore")
    start = partial(dist.init_process_group, "gloo", address, timedelta(seconds=20), 2, rank)
    start()
    before = watched_functions()
    check_refused()
    check_other_threads()
    assert before == watched_functions()
    dist.barrier()
    dist.destroy_process_group()
    calls["start"] = start
    assert "starts a process group" in error_of("start")


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (f"file://{sys.argv[1]}/store",), 2, start_method="fork")
