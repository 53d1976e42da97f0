"""usage() counts the memory and the processes of a whole job."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import onecopy
from helpers.memory import MIB
from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.mark.measures
@pytest.mark.memfd
def test_shared_memory_is_counted_once_whether_touched_or_not():
    assert list(map(int, run_python(SCRIPTS / "usage_of_an_array.py").split())) == pytest.approx(
        [200, 200], abs=12
    )


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_sees_the_whole_job(method):
    assert (
        json.loads(run_python(SCRIPTS / "roles_in_a_pool.py", method)) == [["main", "worker", "worker"]] * 2
    )


def test_a_rank_sees_the_other_ranks():
    pytest.importorskip("torch")
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"
    launcher = *torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    assert run_python(SCRIPTS / "roles_in_a_rank.py", launcher=launcher).split() == ["main", "rank", "rank"]


def test_it_is_ready_to_log():
    ballast = np.ones(50 * MIB, np.uint8)
    now = onecopy.usage()
    (own,) = (process for process in now.processes if process.pid == os.getpid())
    assert ballast.nbytes < own.private <= own.pss <= now.total
    assert own.descriptors >= 3
    assert own.mappings > 10
    assert json.loads(json.dumps(now.as_dict()))["total"] == now.total
    assert "\n" not in str(now)
    assert "/dev/shm" in str(now)
