"""`onecopy doctor` reports the machine's limits and the back end."""

import os
import subprocess
import sys

import pytest


def doctor(*launcher, **variables):
    command = [*(launcher or [sys.executable]), "-m", "onecopy", "doctor"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "400"} | variables
    )
    return done.returncode, [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_doctor_finds_small_limits(in_namespace):
    status, lines = doctor(
        *in_namespace("mount -t tmpfs -o size=64m none /dev/shm && ulimit -n 256"), ONECOPY_DIR=""
    )
    assert status == 0
    assert "warning /dev/shm 64.0 MiB free of 64.0 MiB" in lines
    assert "warning ulimit -n 256 descriptors (at most 256)" in lines
    assert any("vm.max_map_count" in line for line in lines)
    assert lines[-1].startswith("ok back end memfd")


@pytest.mark.measures
def test_doctor_finds_the_cgroup(small_cgroup):
    _, lines = doctor("sh", "-c", f'echo $$ > {small_cgroup}/cgroup.procs && exec "$@"', "sh", sys.executable)
    assert any("cgroup v" in line and "free of 400.0 MiB" in line for line in lines)


def test_doctor_tries_the_back_end(tmp_path):
    status, lines = doctor(ONECOPY_DIR=str(tmp_path))
    assert status == 0
    assert lines[-1].startswith(f"ok back end files in {tmp_path}")
    status, lines = doctor(ONECOPY_DIR="/dev/null/x")
    assert status == 1
    assert "warning back end does not work" in lines
    assert "Set ONECOPY_DIR" in lines[-1]


def test_doctor_without_proc(in_namespace):
    status, lines = doctor(*in_namespace("mount -t tmpfs none /proc"))
    assert status == 0
    assert "warning memory unknown" in lines
    assert "files in" in lines[-1]
