"""Takes the native core down each of its error paths, and checks that no reference is lost or kept."""

from pathlib import Path

import pytest

from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


def test_when_each_allocation_fails_in_turn():
    pytest.importorskip("_testcapi")
    assert int(run_python(SCRIPTS / "failing_allocations.py")) > 200


def test_when_each_byte_is_damaged_in_turn(tmp_path):
    assert int(run_python(SCRIPTS / "damaged_bytes.py", tmp_path / "file")) > 1000


def test_when_each_write_fails_in_turn():
    assert int(run_python(SCRIPTS / "failing_writes.py")) > 10
