"""A build that would wait for the other ranks raises instead."""

from pathlib import Path

import pytest

from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.mark.guards("Patch.COLLECTIVES")
@pytest.mark.guards("Patch.THREAD_START")
def test_every_collective_is_refused_and_other_threads_keep_theirs(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert run_python(SCRIPTS / "collectives.py", tmp_path).count("refused") == 2
