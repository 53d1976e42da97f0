"""`watch` on each script of examples/problems, and `audit` against jobs that are really run."""

import json
import subprocess
import sys

import pytest

from helpers.paths import ROOT

pytestmark = [pytest.mark.long, pytest.mark.memfd]

FAULTS = {
    "a_records": "copying",
    "b_tree": "copying",
    "c_windows": "spike",
    "d_ranks": "ranks",
    "e_batches": "descriptors",
    "f_refill": "spike",
    "g_buffer": "filling",
}


def watched(script, tmp_path):
    watch = [sys.executable, "-m", "onecopy", "watch", "--json", tmp_path / "run.jsonl", "--"]
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    done = subprocess.run([*watch, *limited, sys.executable, script], capture_output=True, text=True)
    return done, json.loads((tmp_path / "run.jsonl").read_text().splitlines()[-1])["verdict"]


@pytest.mark.parametrize("name", FAULTS)
def test_verdicts_before_and_after(name, tmp_path):
    before, verdict = watched(ROOT / f"examples/problems/{name}_before.py", tmp_path)
    assert [each["kind"] for each in verdict] == [FAULTS[name]], before.stderr
    assert "onecopy." in verdict[0]["line"]
    assert f"{name}_before.py, line" in verdict[0]["place"]
    after, verdict = watched(ROOT / f"examples/problems/{name}_after.py", tmp_path)
    assert after.returncode == 0, after.stderr
    assert [each["kind"] for each in verdict] == ["clean"], after.stderr
    if name not in ("e_batches", "g_buffer"):  # one fails, and the other loses its counts
        assert after.stdout == before.stdout


@pytest.mark.parametrize("state", ["now", "shared"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("name", ["cities", "paths", "tree"])
def test_projection_is_within_a_quarter(name, method, state):
    command = [sys.executable, ROOT / "benchmarks/projection.py", name, method, state]
    projected, measured = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert projected == pytest.approx(measured, rel=0.25)
