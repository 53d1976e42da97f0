"""What is particular to segments in files. `make test-files` runs the whole suite on them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers.processes import run_python, sent
from helpers.sample_data import records
from onecopy import once, share

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("ONECOPY_DIR", str(tmp_path))
    return lambda: sorted(tmp_path.glob("onecopy-*/*"))


def test_a_job_runs_on_files_and_leaves_none(tmp_path, files):
    assert run_python(SCRIPTS / "job_on_files.py", tmp_path) == "True\n"
    assert files() == []


def test_without_proc_files_are_chosen(tmp_path, files, in_namespace, monkeypatch):
    monkeypatch.delenv("ONECOPY_DIR")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    launcher = in_namespace("mount -t tmpfs none /proc")
    assert run_python(SCRIPTS / "job_on_files.py", tmp_path, launcher=launcher) == "True\n"
    assert files() == []


def test_a_file_is_private_and_goes_with_its_last_user(files):
    rows = share(records(100))
    (file,) = files()
    assert file.stat().st_mode & 0o777 == 0o600
    assert file.parent.stat().st_mode & 0o777 == 0o700
    _, arrived = sent(rows)
    del rows
    assert file.exists()
    assert arrived == records(100)
    del arrived
    assert files() == []


def test_the_next_run_sweeps_what_a_killed_one_left(files):
    alive = once(np.ones, 10**5)
    own = files()
    subprocess.run([sys.executable, "-c", "import os, onecopy; x = onecopy.once(list, 'ab'); os.abort()"])
    assert len(files()) > len(own)
    subprocess.run([sys.executable, "-c", "import onecopy; onecopy.share([1])"], check=True)
    assert files() == own
    assert alive[-1] == 1


def test_a_folder_that_others_can_use_is_refused(tmp_path, files):
    folder = tmp_path / f"onecopy-{os.geteuid()}-{os.uname().nodename}"
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.raises(OSError, match="you alone"):
        share([1])


@pytest.mark.memfd
def test_it_is_not_used_just_because_python_was_built_without_memfd():
    assert run_python(SCRIPTS / "python_without_memfd.py") == "True {True}\n"
