"""The memory that the original leaves in Python's arenas goes back to the system."""

import mmap
from pathlib import Path

import pytest

from helpers.memory import MIB
from helpers.processes import run_python

SCRIPT = Path(__file__).with_name("scripts") / "pinned_arenas.py"


@pytest.mark.measures
@pytest.mark.guards("Probe.FREE_POOLS")
@pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="a larger page has a pool's header")
def test_the_free_pools_of_pinned_arenas_are_dropped():
    assert min(map(int, run_python(SCRIPT).split())) > 14 * MIB


@pytest.mark.parametrize("allocator", ["malloc", "debug"])
def test_another_allocator_is_left_alone(monkeypatch, allocator):
    monkeypatch.setenv("PYTHONMALLOC", allocator)
    assert run_python(SCRIPT).split()[0] == "0"
