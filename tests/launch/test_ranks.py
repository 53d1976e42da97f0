"""once() and load() under real launchers."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers.paths import ROOT
from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")

EXAMPLE = ROOT / "examples" / "ddp.py"


@pytest.fixture
def torchrun(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]


def test_three_ranks_under_torchrun(tmp_path, torchrun):
    for chunk in range(3):
        np.save(tmp_path / f"{chunk}.npy", np.full((1000, 500), chunk, np.float16))
    run_python(
        SCRIPTS / "three_ranks.py", tmp_path, launcher=[sys.executable, *torchrun, "--nproc-per-node=3"]
    )


def test_mp_spawn():
    first, second = run_python(SCRIPTS / "spawned_builders.py").split()
    assert first == second


def test_lightning(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert run_python(SCRIPTS / "lightning_data_module.py").count("built") == 1


def test_the_example_on_two_nodes_of_two_ranks(
    torchrun,
    in_namespace,
):
    """A node is a namespace, which sees none of the other's processes."""
    nodes = []
    for node in range(2):
        launcher = in_namespace(
            f"hostname node{node}", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"
        )
        options = ["--nnodes=2", "--nproc-per-node=2", f"--node-rank={node}", "--local-addr=127.0.0.1"]
        nodes.append(subprocess.Popen([*launcher, *torchrun, *options, EXAMPLE], stdout=-1, text=True))
    try:
        outputs = [node.communicate(timeout=170)[0] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0]
    assert [output.count("builds the dataset") for output in outputs] == [1, 1]
    assert float(outputs[0].split("accuracy")[1]) > 0.95
