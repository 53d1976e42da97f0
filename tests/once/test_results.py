"""What a result of once() holds in a process that has attached, and the results that cannot get there."""

import io
import os
import sqlite3
import threading
from functools import partial
from types import SimpleNamespace

import pytest

from helpers.counted_builds import Dataset, builds, count
from helpers.holding_processes import FORK, attached
from helpers.optional import optional
from helpers.sample_data import records
from onecopy import SharedList, once, once_as, share
from onecopy._once.manifest import _recent

torch = optional("torch")


@pytest.mark.parametrize("call", [once, partial(once_as, "name")], ids=["once", "once_as"])
def test_each_process_uses_its_own_lambdas(tmp_path, call):
    transform = [lambda x: x + 1]
    dataset = attached(partial(call, Dataset, tmp_path, transform=transform))
    assert builds(tmp_path) == 1
    assert dataset.transform[0] is transform[0]


def hdf5_file():
    return pytest.importorskip("h5py").File(io.BytesIO(), "w")


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda: 0,
        threading.Lock,
        lambda: FORK.Value("i"),
        lambda: torch.ones(2).share_memory_(),
        lambda: sqlite3.connect(":memory:"),
        hdf5_file,
    ],
    ids=["lambda", "lock", "value", "tensor", "database", "hdf5"],
)
def test_each_process_builds_a_result_that_cannot_reach_another(tmp_path, make):
    def build():
        count(tmp_path)
        return SimpleNamespace(rows=records(2000), helpers={"f": make()})

    kind = type(make())
    result = attached(partial(once, build))
    assert (type(result.rows), type(result.helpers["f"]), builds(tmp_path)) == (SharedList, kind, 2)


def test_a_build_may_share_with_keep(tmp_path):
    assert type(attached(lambda: once(lambda: share(Dataset(tmp_path), keep="rows"))).rows) is list
    assert builds(tmp_path) == 1


def test_a_result_that_nobody_can_be_seen_to_hold_is_not_kept(tmp_path):
    for number in range(3):
        assert once(builds, tmp_path) == number
        count(tmp_path)
    _recent.clear()


class Resize:
    def __init__(self, size):
        self.size, self.table = size, records(2000)


MISSING = object()


class Transformed:
    def __init__(self, transform):
        self.rows, self.transform, self.default = records(5000), transform, MISSING
        self.builder, self.vocabulary = os.getpid(), {"a": 1}

    def __getstate__(self):
        return vars(self) | {"vocabulary": None}


def test_an_attached_result_is_whole_and_holds_the_processes_own_inputs():
    transform = Resize(128)
    dataset = attached(lambda: once(Transformed, transform))
    assert dataset.builder != os.getpid()
    assert dataset.transform is transform
    assert dataset.default is MISSING
    assert dataset.vocabulary == {"a": 1}
    assert type(transform.table) is type(dataset.rows) is SharedList
