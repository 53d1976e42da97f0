"""What other libraries' data costs a forked worker, a spawned one and another rank, once it is shared."""

import json
from pathlib import Path

import pytest

from helpers.memory import MIB
from helpers.processes import run_python

pytestmark = pytest.mark.measures

SCRIPT = Path(__file__).with_name("scripts") / "library_memory.py"
CASES = ["polars_frame", "molecules", "dok", "lil", "labelled_frame", "rows_in_memory"]
READERS = ["fork", "spawn", "rank"]


@pytest.mark.parametrize("mode", ["fresh", "exact"])
@pytest.mark.parametrize("case", CASES)
def test_no_process_gets_a_copy(case, mode):
    found = json.loads(run_python(SCRIPT, case, mode))
    assert [found[reader]["total"] for reader in READERS] == 3 * [found["total"]]
    assert found["rank"]["builder"] == found["builder"]
    assert found["fork"]["growth"] < 2 * MIB
    assert found["spawn"]["growth"] < 5 * MIB
    assert found["rank"]["growth"] < 8 * MIB  # with the modules of once()


@pytest.mark.parametrize("case", CASES)
def test_the_data_is_large_enough_for_a_copy_to_show(case):
    found = json.loads(run_python(SCRIPT, case, "unshared"))
    assert found["rank"]["growth"] > 18 * MIB
