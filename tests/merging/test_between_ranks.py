"""Processes that each share equal data end with one copy."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from helpers.launched_jobs import TORCHRUN, launch, needs_modules, on_two_nodes
from helpers.memory import MIB, stored_files
from helpers.processes import environment, run_python
from helpers.rank_data import CASES
from onecopy import share
from onecopy._share.parts.topic import topic_of
from onecopy._shm import notices
from onecopy._shm.backends import selection
from onecopy._shm.segment import draft

SCRIPTS = Path(__file__).with_name("scripts")
FORK = multiprocessing.get_context("fork")


def inodes():
    return {inode for inode, _ in stored_files().values()}


def unique_array(size=MIB):
    """One that no other test has."""
    return np.random.default_rng().random(size)


@contextmanager
def in_processes(*works):
    """Gives a process for each function, and their results. They go on holding what they made."""

    def serve(work, connection):
        result, _kept = work()
        connection.send(result)
        signal.pause()

    pipes = [FORK.Pipe(False) for _ in works]
    processes = [FORK.Process(target=serve, args=(w, end)) for w, (_, end) in zip(works, pipes, strict=True)]
    try:
        for process, (_, sender) in zip(processes, pipes, strict=True):
            process.start()
            sender.close()
        yield processes, [receiver.recv() for receiver, _ in pipes]
    finally:
        for process in processes:
            process.kill()
            process.join()


def sharing(array, before=lambda: None):
    def work():
        before()
        inherited, shared = inodes(), share(array)
        assert np.array_equal(shared, array)
        return inodes() - inherited, shared

    return work


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.measures
def test_ranks_with_other_hash_seeds_addresses_and_own_parts(exact):
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, SCRIPTS / "rank_with_each_case.py", str(rank), str(exact)],
                    env=environment() | {"PYTHONHASHSEED": str(rank + 1)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
            )
            for rank in range(2)
        ]
        first, second = (json.loads(rank.stdout.readline()) for rank in ranks)
    ratios = {name: sum((first[name] | second[name]).values()) / sum(first[name].values()) for name in CASES}
    assert {name: ratio for name, ratio in ratios.items() if ratio > 1.1} == {}


def test_ranks_that_finish_at_the_same_instant():
    for _ in range(10):
        work = sharing(unique_array(MIB // 4), FORK.Barrier(4).wait)
        with in_processes(*[work] * 4) as (_, files):
            assert len(set.union(*files)) == 1


def test_a_latecomer_finds_the_twin_through_any_holder():
    array = unique_array()
    with ExitStack() as first:
        _, (original,) = first.enter_context(in_processes(sharing(array)))
        with in_processes(sharing(array)):
            first.close()
            with in_processes(sharing(array)) as (_, (late,)):
                assert late == original


@pytest.mark.parametrize("place", [1, MIB // 4 + 1, MIB - 1])
def test_one_other_bit_costs_a_page_and_that_merges_too(place):
    array = unique_array()
    other = array.copy()
    other.view(np.uint8)[8 * place] ^= 1
    with in_processes(sharing(array)) as (_, (first,)), in_processes(sharing(other)) as (_, (second,)):
        assert first < second
        with in_processes(sharing(array)) as (_, late):
            assert late == [first]


def test_ranks_whose_data_is_near_another_jobs_have_one_copy_of_the_difference():
    array = unique_array()
    other = np.concatenate([unique_array(MIB // 4), array[MIB // 4 :]])
    rank = sharing(other, FORK.Barrier(3).wait)
    with in_processes(sharing(array)) as (_, (base,)), in_processes(rank, rank, rank) as (_, files):
        assert files[0] == files[1] == files[2] > base


def test_random_differences_never_give_other_values():
    rng = np.random.default_rng(0)
    array = unique_array(MIB // 2)
    twin = share(array)
    for _ in range(40):
        other = array.copy()
        for start in rng.integers(len(array), size=rng.choice([1, 5, 100])):
            other[start : start + rng.choice([1, 700, 60_000])] = rng.random()
        other[MIB // 4 : MIB // 4 + 2048] = array[MIB // 4 : MIB // 4 + 2048]  # for the same topic
        assert np.array_equal(share(other), other)
    assert np.array_equal(twin, array)


@pytest.mark.alone  # a process in a container would warn of the stopped one
def test_nobody_waits_for_a_stopped_holder_or_for_the_owner_of_the_mutex():
    array = unique_array()

    def own_the_mutex():
        mutex = selection.mutex_for(topic_of(array))
        return mutex.acquire(0), mutex

    with in_processes(own_the_mutex) as (_, has_it), in_processes(sharing(array)) as ((holder,), (first,)):
        assert has_it == [True]
        os.kill(holder.pid, signal.SIGSTOP)
        with in_processes(sharing(array)) as (_, (second,)):
            assert first == second


def test_a_file_that_can_still_change_is_no_twin():
    array = unique_array()
    shared = share(array)
    (((_, size), fd),) = {file: fd for fd, file in stored_files().items()}.items()  # it may be open twice
    data = os.pread(fd, size, 0)
    del shared
    with draft(topic_of(array)) as unsealed:
        os.write(unsealed.fd, data)
        unsealed.backing.advertise()
        with in_processes(sharing(array)) as (_, (files,)):
            assert len(files) == 1  # none that it had inherited
    sealed = notices.post(topic_of(array), data)
    with in_processes(sharing(array)) as (_, (files,)):
        assert not files
    del sealed


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_neither_reads_nor_plants_a_part(monkeypatch):
    if "ONECOPY_DIR" in os.environ:
        monkeypatch.setenv("ONECOPY_DIR", tempfile.gettempdir())
    array = unique_array()
    share(np.ones(MIB))  # the stranger may be unable to import what that needs
    works = sharing(array, lambda: os.setuid(65534)), sharing(array)
    for earlier, later in works, reversed(works):
        with in_processes(earlier) as (_, (first,)), in_processes(later) as (_, (second,)):
            assert first.isdisjoint(second)


@pytest.mark.memfd
def test_a_latecomer_needs_no_room_for_a_copy(small_cgroup):
    assert run_python(SCRIPTS / "late_in_cgroup.py", small_cgroup).split() == ["merged", "NoRoomError"]


@pytest.mark.memfd  # the two would have a folder and a host name in common
def test_each_of_two_nodes_has_one_copy(tmp_path):
    needs_modules("torch")
    command = f"{TORCHRUN} --nnodes=2 --node-rank=$NODE --nproc-per-node=2 train.py"
    reports = launch(tmp_path, SCRIPTS / "sharing_rank.py", on_two_nodes(command))
    files = {node: {found["files"] for found in reports if found["node"] == node} for node in "01"}
    assert len(reports) == 4
    assert [len(each) for each in files.values()] == [1, 1]
    assert files["0"] != files["1"]
