"""Three ranks build and load once, and are told of builds that depend on the rank."""

import os
import sys
import warnings
from itertools import chain

import torch
import torch.distributed as dist
from torch.distributed import get_rank
from torch.utils.data import DistributedSampler, TensorDataset

import onecopy
from helpers.memory import held
from helpers.sample_data import records


def everyones(value):
    values = [None] * 3
    dist.all_gather_object(values, value)
    return values


def segments():
    return {entry.split("onecopy-")[-1] for entry in held() if entry.startswith("fd")}


def shuffled():
    return [{"builder": os.getpid(), "id": i} for i in torch.randperm(1000).tolist()]


def shard():
    try:
        return records(90)[get_rank() :: 3]
    except RuntimeError:
        return records(90)[::3]


def error_of(build):
    try:
        onecopy.once(build)
    except RuntimeError as error:
        return str(error)


dist.init_process_group("gloo")
torch.manual_seed(0)
rows = onecopy.once(shuffled)
assert len(set(everyones((rows[0]["builder"], torch.rand(1).item())))) == 1

paths = [f"{sys.argv[1]}/{chunk}.npy" for chunk in range(3)]
chunks = [TensorDataset(onecopy.load(path, dtype=torch.float32)) for path in paths]
assert [chunk[999][0][-1] for chunk in chunks] == [0, 1, 2]
assert len({name for names in everyones(segments()) for name in names if "result" in name}) == 4

assert "DistributedSampler" in error_of(shard)
assert "for its rank" in error_of(lambda: list(DistributedSampler(range(9))))
assert "Remove the barrier" in error_of(lambda: dist.barrier())
assert everyones(get_rank()) == [0, 1, 2]

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    own = onecopy.once(records, count=100 + get_rank())
(warning,) = chain.from_iterable(everyones([str(warning.message) for warning in caught]))
assert "differ in argument count=" in warning
assert len(own) == 100 + get_rank()
dist.barrier()  # torch 2.6 deadlocks if its group ends while a gather is being freed
dist.destroy_process_group()
