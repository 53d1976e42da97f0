"""A fork is safe while other threads read, attach, build and write."""

import os
from pathlib import Path

from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


def test_forks_while_threads_read_and_attach(tmp_path):
    assert run_python(SCRIPTS / "fork_beside_threads.py", tmp_path, os.environ.get("ROUNDS", 60)) == "done\n"
