"""Two ranks of torchrun under `onecopy run`, with and without `--once`."""

import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from helpers.launched_jobs import PYTHON, TORCHRUN, launch, needs_modules
from helpers.unchanged_jobs import RUN, finish

SCRIPTS = Path(__file__).with_name("scripts")


def compare_ranks(tmp_path, script, flags, prepare):
    """The ranks' reports under `onecopy run`, whose values are the plain job's, and onecopy's lines."""
    needs_modules("torch")
    found = {}
    for name, start in ("plain", ""), ("run", f"{PYTHON} -m onecopy run {flags} --"):
        (tmp_path / name).mkdir()
        prepare(tmp_path / name)
        command = f"{start} {TORCHRUN} --nproc-per-node=2 train.py 2>errors || {{ cat errors; false; }}"
        found[name] = sorted(
            launch(tmp_path / name, SCRIPTS / script, command), key=lambda each: each["rank"]
        )
    assert [each["values"] for each in found["run"]] == [each["values"] for each in found["plain"]]
    lines = (tmp_path / "run" / "errors").read_text().splitlines()
    return found["run"], [line for line in lines if line.startswith("onecopy: ")]


@pytest.mark.guards("Patch.ARRAY_LOADS")
@pytest.mark.guards("Patch.LINE_TRACER")
def test_ranks_get_one_copy_of_what_is_equal_and_one_of_them_speaks(tmp_path):
    (first, second), lines = compare_ranks(
        tmp_path, "rank_data.py", "", lambda folder: np.save(folder / "features.npy", np.arange(5e6))
    )
    assert first["moved"] == second["moved"] == [True, False, True, True]
    assert len(first["arrays"]) == 1
    assert [each in second["files"] for each in first["files"]].count(True) == 2
    assert len(first["files"]) == 3
    assert len(lines) == 3, lines


@pytest.mark.guards("Patch.ROUTED_CALLS")
def test_once_calls_once_where_every_rank_would_get_the_same(tmp_path):
    names = [
        f"builders.{name}"
        for name in (
            "Table",
            "shuffled",
            "shard",
            "shard_by_variable",
            "synchronised",
            "configure",
            "fill",
            "fail",
        )
    ]
    flags = " ".join(f"--once {name}" for name in [*names, "train.Own", "__main__.Own.named"])
    ranks, lines = compare_ranks(
        tmp_path, "routed.py", flags, lambda folder: shutil.copy(SCRIPTS / "builders.py", folder)
    )
    assert all(each["moved"] for each in ranks)
    calls = Counter((tmp_path / "run" / "calls.txt").read_text().split())
    assert calls == {
        "Table": 2,
        "Derived": 2,
        "Own": 1,
        "named": 2,
        "shuffled100": 1,
        "shuffled50": 2,
        "synchronised": 2,
    }
    reasons = [line.partition("itself, because ")[2] for line in lines if "warning" in line]
    assert reasons == [
        "it asks for its rank.",
        "it waits for other ranks.",
        "they differ in the environment variable RANK.",
        "they differ in the random state of random.",
        "it changes the environment.",
        "it changes its arguments.",
        "it raises.",
    ]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("json.lodas", "json has no lodas"),
        ("json.__version__", "neither a class nor a function"),
        ("collections.deque", "that class is compiled"),
    ],
)
def test_a_name_that_cannot_be_routed_is_a_warning(name, words):
    done = finish(*RUN, "--once", name, "--", sys.executable, "-c", "import collections, json; print('ran')")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert words in done.stderr
