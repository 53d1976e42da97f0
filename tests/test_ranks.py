"""once() and load() under real launchers."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_script

EXAMPLE = Path(__file__).parents[1] / "examples" / "ddp.py"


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
    script = """
        import os, sys, warnings
        import torch, torch.distributed as dist, onecopy
        from torch.distributed import get_rank
        from torch.utils.data import DistributedSampler, TensorDataset
        from support import held, records

        def everyones(value):
            values = [None] * 3
            dist.all_gather_object(values, value)
            return values

        def segments():
            return {entry.split("onecopy-")[-1] for entry in held() if entry.startswith("fd")}

        def shuffled():
            return [{"builder": os.getpid(), "id": i} for i in torch.randperm(1000).tolist()]

        def shard():
            try:
                return records(90)[get_rank() :: 3]
            except RuntimeError:
                return records(90)[::3]

        def error_of(build):
            try:
                onecopy.once(build)
            except RuntimeError as error:
                return str(error)

        dist.init_process_group("gloo")
        torch.manual_seed(0)
        rows = onecopy.once(shuffled)
        assert len(set(everyones((rows[0]["builder"], torch.rand(1).item())))) == 1

        paths = [f"{sys.argv[1]}/{chunk}.npy" for chunk in range(3)]
        chunks = [TensorDataset(onecopy.load(path, dtype=torch.float32)) for path in paths]
        assert [chunk[999][0][-1] for chunk in chunks] == [0, 1, 2]
        assert len({name for names in everyones(segments()) for name in names if "result" in name}) == 4

        assert "DistributedSampler" in error_of(shard)
        assert "for its rank" in error_of(lambda: list(DistributedSampler(range(9))))
        assert "Remove the barrier" in error_of(lambda: dist.barrier())
        assert everyones(get_rank()) == [0, 1, 2]

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            own = onecopy.once(records, count=100 + get_rank())
        (warning,) = sum(everyones([str(warning.message) for warning in caught]), [])
        assert "differ in argument count=" in warning and len(own) == 100 + get_rank()
        dist.barrier()  # torch 2.6 deadlocks if its group ends while a gather is being freed
        dist.destroy_process_group()
    """
    run_script(tmp_path, script, tmp_path, launcher=[sys.executable, *torchrun, "--nproc-per-node=3"])


def test_mp_spawn(tmp_path):
    script = """
        import dataclasses, os, torch.multiprocessing as mp, onecopy

        @dataclasses.dataclass
        class Row:
            builder: int

        def build(names):
            return [Row(os.getpid())] * 100

        def rank(number, barrier):
            rows = onecopy.once(build, {"a", "b", "c", "d"})  # each process orders this set in its own way
            assert type(rows[0]) is Row
            os.write(1, b"%d\\n" % rows[0].builder)
            barrier.wait()

        if __name__ == "__main__":
            mp.spawn(rank, (mp.get_context("spawn").Barrier(2),), 2)
    """
    first, second = run_script(tmp_path, script).split()
    assert first == second


def test_lightning(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = """
        import os, lightning, torch, onecopy

        class Data(lightning.LightningDataModule):
            def __init__(self, size=64):
                super().__init__()
                self.save_hyperparameters()

            def read(self):
                os.write(1, b"built\\n")
                return [torch.full((4,), float(i)) for i in range(self.hparams.size)]

            def setup(self, stage):
                self.rows = onecopy.once(self.read)

            def train_dataloader(self):
                return torch.utils.data.DataLoader(self.rows, 8)

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)

            def training_step(self, batch):
                return self.layer(batch).mean()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, max_epochs=1, barebones=True, strategy="ddp"
        )
        trainer.fit(Model(), Data())
        assert trainer.global_step == 4
    """
    assert run_script(tmp_path, script).count("built") == 1


def test_the_example_on_two_nodes_of_two_ranks(torchrun, in_namespace, tmp_path):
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
