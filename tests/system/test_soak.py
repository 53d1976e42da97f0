"""Shared data, the loader, a ring and a cache together, for many epochs."""

import json
from pathlib import Path

import pytest

from helpers.memory import MIB
from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.mark.timeout(0)
@pytest.mark.parametrize("epochs", [10, pytest.param(500, marks=pytest.mark.long)])
def test_memory_descriptors_and_mappings_stay_flat(epochs):
    fifths = json.loads(run_python(SCRIPTS / "soak.py", epochs, timeout=170 + 3 * epochs))
    print(
        *(f"{size / MIB:.1f} MiB, {fds:.0f} descriptors, {maps:.0f} mappings" for size, fds, maps in fifths),
        sep="\n",
    )
    memory, descriptors, mappings = (
        last - second for second, last in zip(fifths[1], fifths[-1], strict=True)
    )
    assert descriptors <= 4
    assert mappings <= 16
    assert epochs < 500 or memory < 6 * MIB  # beside other tests, this job's share of the libraries varies
