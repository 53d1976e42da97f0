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
CURED_BY_RUN = list(FAULTS)[:5]


def watched(script, tmp_path, *launcher):
    watch = [sys.executable, "-m", "onecopy", "watch", "--json", tmp_path / "run.jsonl", "--"]
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    done = subprocess.run(
        [*watch, *limited, sys.executable, *launcher, script], capture_output=True, text=True
    )
    return done, json.loads((tmp_path / "run.jsonl").read_text().splitlines()[-1])["verdict"]


@pytest.mark.parametrize("name", FAULTS)
def test_verdicts_before_and_after(name, tmp_path):
    before, verdict = watched(ROOT / f"examples/problems/{name}_before.py", tmp_path)
    assert [each["kind"] for each in verdict] == [FAULTS[name]], before.stderr
    assert "onecopy." in verdict[0]["line"]
    assert verdict[0]["command"].startswith("onecopy run -- sh -c") or name not in CURED_BY_RUN
    assert f"{name}_before.py, line" in verdict[0]["place"]
    after, verdict = watched(ROOT / f"examples/problems/{name}_after.py", tmp_path)
    assert after.returncode == 0, after.stderr
    assert [each["kind"] for each in verdict] == ["clean"], after.stderr
    if name not in ("e_batches", "g_buffer"):  # one fails, and the other loses its counts
        assert after.stdout == before.stdout


@pytest.mark.parametrize("name", CURED_BY_RUN)
def test_run_cures_the_unchanged_script(name, tmp_path):
    script = ROOT / f"examples/problems/{name}_before.py"
    # Without the limit on descriptors, under which one of them fails.
    plain = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True)
    done, verdict = watched(script, tmp_path, "-m", "onecopy", "run")
    assert (done.returncode, done.stdout) == (0, plain.stdout), done.stderr
    assert [each["kind"] for each in verdict] == ["clean"], done.stderr


@pytest.mark.parametrize("state", ["now", "shared"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("name", ["cities", "paths", "tree"])
def test_projection_is_within_a_quarter(name, method, state):
    command = [sys.executable, ROOT / "benchmarks/projection.py", name, method, state]
    projected, measured = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert projected == pytest.approx(measured, rel=0.25)
