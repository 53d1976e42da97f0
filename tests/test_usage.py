"""`usage()` and `onecopy doctor`."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import MIB, run_script

import onecopy


@pytest.mark.measures
@pytest.mark.memfd
def test_shared_memory_is_counted_once_whether_touched_or_not(tmp_path):
    script = """
        import numpy as np, onecopy
        before = onecopy.usage().total
        array = onecopy.share(np.ones(200 << 20, np.uint8))
        untouched = onecopy.usage().total - before
        assert array.all()
        print(untouched >> 20, onecopy.usage().total - before >> 20)
    """
    assert list(map(int, run_script(tmp_path, script).split())) == pytest.approx([200, 200], abs=12)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_sees_the_whole_job(tmp_path, method):
    script = """
        import json, multiprocessing, sys, onecopy
        def roles():
            return [process.role for process in onecopy.usage().processes if process.role != "helper"]
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(json.dumps([pool.apply(roles), roles()]))
    """
    assert json.loads(run_script(tmp_path, script, method)) == [["main", "worker", "worker"]] * 2


def test_a_rank_sees_the_other_ranks(tmp_path):
    pytest.importorskip("torch")
    script = """
        import torch.distributed as dist, onecopy
        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            print(*(process.role for process in onecopy.usage().processes))
        dist.barrier()
        dist.destroy_process_group()
    """
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"
    launcher = *torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    assert run_script(tmp_path, script, launcher=launcher).split() == ["main", "rank", "rank"]


def test_it_is_ready_to_log():
    ballast = np.ones(50 * MIB, np.uint8)
    now = onecopy.usage()
    (own,) = (process for process in now.processes if process.pid == os.getpid())
    assert ballast.nbytes < own.private <= own.pss <= now.total and own.descriptors >= 3 and own.mappings > 10
    assert json.loads(json.dumps(now.as_dict()))["total"] == now.total
    assert "\n" not in str(now) and "/dev/shm" in str(now)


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
    assert status == 0 and "warning /dev/shm 64.0 MiB free of 64.0 MiB" in lines
    assert "warning ulimit -n 256 descriptors (at most 256)" in lines
    assert any("vm.max_map_count" in line for line in lines) and lines[-1].startswith("ok back end memfd")


@pytest.mark.measures
def test_doctor_finds_the_cgroup(small_cgroup):
    _, lines = doctor("sh", "-c", f'echo $$ > {small_cgroup}/cgroup.procs && exec "$@"', "sh", sys.executable)
    assert any("cgroup v" in line and "free of 400.0 MiB" in line for line in lines)


def test_doctor_tries_the_back_end(tmp_path):
    status, lines = doctor(ONECOPY_DIR=str(tmp_path))
    assert status == 0 and lines[-1].startswith(f"ok back end files in {tmp_path}")
    status, lines = doctor(ONECOPY_DIR="/dev/null/x")
    assert status == 1 and "warning back end does not work" in lines and "Set ONECOPY_DIR" in lines[-1]


def test_doctor_without_proc(in_namespace):
    status, lines = doctor(*in_namespace("mount -t tmpfs none /proc"))
    assert status == 0 and "warning memory unknown" in lines and "files in" in lines[-1]
