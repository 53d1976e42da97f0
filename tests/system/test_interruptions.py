"""SIGKILL and Ctrl-C at random moments. These tests measure the whole machine's shared memory."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")

pytestmark = [pytest.mark.alone, pytest.mark.timeout(0)]

ROUNDS = int(os.environ.get("ROUNDS", 3))


@pytest.mark.parametrize("operation", ["share", "merge", "once", "load", "save", "loader", "refill"])
@pytest.mark.parametrize("signal", ["SIGKILL", "SIGINT"])
def test_nothing_hangs_or_is_left_and_the_next_run_works(tmp_path, signal, operation):
    script = SCRIPTS / "interrupting.py"
    rounds = ROUNDS if signal == "SIGKILL" else max(ROUNDS // 4, 2)
    output = run_python(script, operation, signal, rounds, tmp_path, timeout=170 + 5 * rounds)
    outcomes, extra = map(Counter, json.loads(output))
    print(f"{operation}, {signal}: {dict(outcomes)}, and in extra rounds {dict(extra)}")
    assert sum(outcomes.values()) == rounds
    landed = "interrupted" if signal == "SIGINT" else "killed"
    assert outcomes[landed] + extra[landed] > 0
    if rounds >= 50:
        assert outcomes[landed] > rounds // 20


@pytest.mark.memfd
def test_a_killed_job_leaves_nothing(
    context,
):
    assert run_python(SCRIPTS / "killed_job.py", context.get_start_method()) == "freed\n"
