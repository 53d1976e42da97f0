"""A signal gets through to long calls, and Ctrl-C leaves no lock held."""

import os
from pathlib import Path

import pytest

from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


def test_a_signal_gets_through_to_each_long_loop():
    """Its handler must run inside the call, and not only once the call has returned."""
    assert run_python(SCRIPTS / "interrupt_long_calls.py").split() == ["True"] * 9


def test_ctrl_c_never_leaves_a_lock_held():
    assert run_python(SCRIPTS / "interrupt_locks.py") == "9\n"


@pytest.mark.alone  # a process in a container would warn of the stopped worker
def test_ctrl_c_while_a_refill_sends_its_job():
    assert run_python(SCRIPTS / "interrupt_refill.py") == "[0, 3]\n"


def test_ctrl_c_never_leaves_a_turn_taken():
    assert run_python(SCRIPTS / "interrupt_rendezvous.py", os.urandom(8).hex(), 120) == "done\n"
