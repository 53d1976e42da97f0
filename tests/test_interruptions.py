"""SIGKILL and Ctrl-C at random moments. These tests measure the whole machine's shared memory."""

import json
import os
from pathlib import Path

import pytest
from support import run_python

pytestmark = [pytest.mark.alone, pytest.mark.timeout(0)]

ROUNDS = int(os.environ.get("ROUNDS", 3))


@pytest.mark.parametrize("operation", ["share", "once", "load", "save", "loader", "refill"])
@pytest.mark.parametrize("signal", ["SIGKILL", "SIGINT"])
def test_nothing_hangs_or_is_left_and_the_next_run_works(tmp_path, signal, operation):
    script = Path(__file__).parent / "jobs/interrupting.py"
    outcomes = json.loads(run_python(script, operation, signal, ROUNDS, tmp_path, timeout=170 + 5 * ROUNDS))
    print(f"{operation}, {signal}: {outcomes}")
    assert sum(outcomes.values()) == ROUNDS
    assert ROUNDS < 50 or outcomes["interrupted" if signal == "SIGINT" else "killed"] > ROUNDS // 20
