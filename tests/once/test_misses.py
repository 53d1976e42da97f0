"""Who may use whose result, and what happens between processes that may not."""

import json
import os
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers.holding_processes import Children, as_rank
from onecopy import once, once_as

SCRIPTS = Path(__file__).with_name("scripts")

SPLIT = "train"


def attached_in_jobs(*environments):
    """For each process in turn, the names of the results that it took from an earlier one."""
    with ExitStack() as stack:
        for variables in environments:
            command = [sys.executable, SCRIPTS / "separate_job.py"]
            job = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-3, env=os.environ | variables)
            yield set(json.loads(stack.enter_context(job).stdout.readline()))


def test_separate_jobs_build_again_on_any_doubt():
    _, same, other_seed = attached_in_jobs({"SEED": "1"}, {"SEED": "1"}, {"SEED": "2"})
    assert same == {"plain", "seeded", "split"}
    assert other_seed == {"plain", "seeded"}


def test_ranks_overlook_the_doubts_in_which_no_rank_can_hide():
    _, second = attached_in_jobs(*({"SEED": "1", "RANK": rank, "MASTER_PORT": "1"} for rank in "01"))
    unseeded = {"unseeded numpy", "unseeded python", "reseeded"}
    assert second == {"plain", "seeded", "split", "socket", "compiled", "live", "named", *unseeded}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_after_a_miss_those_that_agree_wait_and_the_others_build_at_once(tmp_path):
    def build():
        if (shard := os.environ["SHARD"]) != "first":
            (tmp_path / f"{shard}-{os.getpid()}").touch()
            wait_until((tmp_path / "go").exists)
        return [(shard, os.getpid())] * 50

    def rank(shard):
        os.environ["SHARD"] = shard
        return once(build)

    with Children() as children:
        children.run(partial(rank, "first"))
        later = [children.start(partial(rank, shard)) for shard in "abab"]
        wait_until(lambda: len(list(tmp_path.glob("?-*"))) == 2)
        (tmp_path / "go").touch()
        results = [child.report()[0] for child in later]
    assert [shard for shard, _ in results] == list("abab")
    assert results[:2] == results[2:]


def test_a_waiter_with_other_inputs_does_not_get_the_builders_error(tmp_path):
    def build():
        if os.environ["DATA"] == "missing":
            (tmp_path / "started").touch()
            time.sleep(0.5)
            raise FileNotFoundError
        return ["rows"] * 50

    def job(data):
        os.environ["DATA"] = data
        try:
            return once(build)
        except FileNotFoundError:
            return ["failed"]

    with Children() as children:
        failing = children.start(partial(job, "missing"))
        wait_until((tmp_path / "started").exists)
        assert (children.run(partial(job, "there"))[0], failing.report()[0]) == ("rows", "failed")


def by_variable(rank):
    os.environ["TOKEN"] = f"secret {rank}"
    return once(lambda: [os.environ["TOKEN"]] * 50)


def by_global(rank):
    globals()["SPLIT"] = rank
    return once(lambda: [SPLIT] * 50)


def by_file(rank):
    Path("a\x1b.txt").write_text(str(rank))
    return once(lambda: [Path("a\x1b.txt").read_text()] * 50)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (by_variable, "they differ in the environment variable TOKEN."),
        (by_global, "test_misses.SPLIT."),
        (by_file, "they differ in the file a\\x1b.txt."),
        (lambda rank: once(list, range(2000 + rank)), "they differ in argument 1."),
        (lambda rank: once(list, (n for n in range(2000))), "argument 1 is or holds a generator"),
        (lambda rank: once(lambda given: [given.pop()] * 50, [1]), "it changes argument 1."),
        (
            lambda rank: once(lambda: SimpleNamespace(rows=[0] * 2000, hook=lambda: 0)),
            "its result holds a function",
        ),
    ],
    ids=["variable", "global", "file", "argument", "incomparable", "changed", "unreachable"],
)
def test_a_miss_between_ranks_gets_one_line_that_names_its_cause(tmp_path, monkeypatch, call, cause):
    def work(rank):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return call(rank), [str(warning.message) for warning in caught]

    monkeypatch.chdir(tmp_path)
    with Children() as children:
        said = [children.run(as_rank(n, partial(work, n)), lambda both: both[1]) for n in range(3)]
    assert list(map(len, said)) == [0, 1, 0]
    assert cause in (line := said[1][0])
    assert "only a peak" in line
    assert "secret" not in line


def test_a_name_is_the_whole_key():
    def rank(name, number):
        return once_as(name, lambda: [number, os.environ["RANK"]] * 50)

    with Children() as children:
        got = [children.run(as_rank(n, partial(rank, name, n)))[0] for n, name in enumerate("aab")]
        assert got == [0, 0, 2]
        assert [rank("a", 7)[0] for _ in range(2)] == [0, 0]
