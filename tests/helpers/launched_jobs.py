"""What each rank of a launcher's test does, and what must then be true of the job.

A node is a PID namespace, which sees none of another's processes. A job has a network namespace with only
loopback, because most launchers cannot be told to listen on one address.
"""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
import uuid
import warnings
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import onecopy
from helpers.processes import environment
from onecopy._launch.jobs import cores_per_rank
from onecopy._launch.ranks import rank_key

CORES = len(os.sched_getaffinity(0))
PYTHON = shlex.quote(sys.executable)
OWN_PROCESSES = "unshare --pid --fork --kill-child --mount-proc"
TORCHRUN = f"{PYTHON} -m torch.distributed.run --master-addr=127.0.0.1 --local-addr=127.0.0.1"
# glibc resolves no address at all while 127.0.0.1 is the only one.
_NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost"
_QUIET = {
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

LIGHTNING_COMMAND = f"MASTER_PORT=29500 {PYTHON} train.py hydra.job.chdir=true"

_held = []


def _rows(*settings):
    return [uuid.uuid4().hex] * 100


def _shard(name):
    return [name] * 100


def draw(rng):
    return [rng.random()]


def report(*settings):
    """Does what a rank's script does, and writes down what came of it."""
    name, ring = uuid.uuid4().hex, onecopy.Ring(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = onecopy.once(_rows, *settings)
        _held.extend([rows, onecopy.once(_shard, name)])
    ring.refill(draw, 1, workers=0, seed=0)
    found = {
        "node": os.readlink("/proc/self/ns/pid"),
        "build": rows[0],
        "warnings": [str(warning.message) for warning in caught],
        "draw": ring[0],
        "key": rank_key(),
        "cores": cores_per_rank(),
        "directory": os.getcwd(),
    }
    (Path(os.environ["REPORTS"]) / f"{name}.json").write_text(json.dumps(found))


def wait_for(count, pattern="*.json"):
    """A barrier without a process group, so that every rank holds its results until the last has come."""
    deadline = time.monotonic() + 150
    while len(list(Path(os.environ["REPORTS"]).glob(pattern))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def plain_script(ranks):
    return f"from helpers.launched_jobs import report, wait_for; report(); wait_for({ranks})"


def on_two_nodes(command):
    """`$NODE` is 0 on one and 1 on the other."""
    node = f"{OWN_PROCESSES} sh -c {shlex.quote(command + '; exit $?')}"
    return f"NODE=0 {node} & first=$!; NODE=1 {node} && wait $first"


def _skip(reason):
    import pytest  # which a rank should not have to

    pytest.skip(reason)


def needs_modules(*names):
    """Without importing them, which takes seconds."""
    for name in names:
        if find_spec(name) is None:
            _skip(f"needs {name}")


def launch(folder, script, command):
    """Runs a shell command, and returns its ranks' reports. Nothing outlives it.

    `script` is a file or a few lines, which the command finds as train.py.
    """
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    shell = [*OWN_PROCESSES.split(), *as_root, "--net", "--uts", "sh", "-c"]
    if subprocess.run([*shell, _NETWORK], capture_output=True).returncode:
        _skip("this system allows no private network namespace")
    (folder / "train.py").write_text(
        textwrap.dedent(script) if isinstance(script, str) else script.read_text()
    )
    (reports := folder / "reports").mkdir()
    done = subprocess.run(
        [*shell, f"{_NETWORK} || exit; {command}\nexit $?"],
        cwd=folder,
        env=environment() | _QUIET | {"REPORTS": str(reports)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=170,
    )
    assert done.returncode == 0, done.stdout
    return [json.loads(path.read_text()) for path in reports.glob("*.json")]


def assert_one_job(reports, *ranks_by_node):
    """One build on each node, one warning on a node with several ranks, and no stream twice."""
    nodes = defaultdict(list)
    for found in reports:
        nodes[found["node"]].append(found)
    assert sorted(map(len, nodes.values())) == sorted(ranks_by_node)
    for ranks in nodes.values():
        assert len({found["build"] for found in ranks}) == 1, ranks
        said = sorted(warning for found in ranks for warning in found["warnings"])
        if len(ranks) == 1:
            assert said == []
        else:
            assert len(said) == 1, said
            assert "each run _shard, because they differ in argument 1" in said[0]
    assert len({found["draw"] for found in reports}) == len(reports), reports


def keys(reports):
    return sorted(tuple(found["key"]) for found in reports)
