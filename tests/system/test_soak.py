"""Shared data, the loader, a ring and a cache together, for many epochs."""

import json
import os
from pathlib import Path

import pytest

from helpers.memory import MIB
from helpers.processes import run_python
from onecopy._loader.slabs.pool import _MOST_MAPPED

SCRIPTS = Path(__file__).with_name("scripts")
IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")  # freed memory then stays in a quarantine


@pytest.mark.timeout(0)
@pytest.mark.parametrize("epochs", [10, pytest.param(500, marks=pytest.mark.long)])
def test_memory_descriptors_and_mappings_stay_flat(epochs):
    fifths = json.loads(run_python(SCRIPTS / "soak.py", epochs, timeout=170 + 3 * epochs))
    for total, own, fds, maps, slabs in fifths:
        sizes = f"{total / MIB:.1f} MiB ({own / MIB:.1f} without libraries)"
        print(f"{sizes}, {fds:.0f} descriptors, {maps:.0f} mappings, at most {slabs:.0f} slabs in a process")
        assert 0 < slabs <= _MOST_MAPPED  # counted apart, since that cache takes over 100 epochs to fill
    total, own, descriptors, mappings, _ = (
        last - second for second, last in zip(fifths[1], fifths[-1], strict=True)
    )
    assert descriptors <= 4
    assert mappings <= 16
    if not IS_SANITIZED:
        assert own < 6 * MIB
    if epochs >= 500:  # it runs alone. Beside other tests, this job's share of the libraries varies
        assert total < 6 * MIB
