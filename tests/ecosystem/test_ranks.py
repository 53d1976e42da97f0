"""Two ranks of each framework train to the same losses, plain and under `onecopy run`."""

import pytest

from ecosystem.jobs import SCRIPTS, onecopy_lines
from helpers.launched_jobs import PYTHON, TORCHRUN, launch

pytestmark = pytest.mark.timeout(400)

# Accelerate starts several processes by itself only under this flag. The script still asks for the CPU.
ACCELERATE = (
    f"{PYTHON} -m accelerate.commands.launch --multi_gpu --num_processes=2 --num_machines=1"
    " --main_process_ip=127.0.0.1 --mixed_precision=no --dynamo_backend=no"
)
COMMANDS = {
    "torchrun": f"{TORCHRUN} --nproc-per-node=2 train.py torchrun 2",
    "torchrun_without_workers": f"{TORCHRUN} --nproc-per-node=2 train.py torchrun 0",
    "lightning": f"{PYTHON} train.py lightning 2",
    "accelerate": f"{ACCELERATE} train.py accelerate 2",
    "trainer": f"{TORCHRUN} --nproc-per-node=2 train.py trainer 2",
}


def train(folder, command):
    """The ranks' reports in order, and what onecopy said."""
    folder.mkdir()
    logged = f"OMP_NUM_THREADS=1 {command} 2>errors || {{ cat errors; false; }}"
    reports = launch(folder, SCRIPTS / "train.py", logged)
    return sorted(reports, key=lambda report: report["rank"]), onecopy_lines((folder / "errors").read_text())


@pytest.mark.parametrize("name", COMMANDS)
def test_the_losses_are_the_same(tmp_path, name):
    plain, _ = train(tmp_path / "plain", COMMANDS[name])
    assert [len(set(rank["losses"])) for rank in plain] == [20, 20]
    assert [rank["rows"] for rank in plain] == ["list", "list"]

    shared, lines = train(tmp_path / "run", f"{PYTHON} -m onecopy run -- {COMMANDS[name]}")
    assert [rank["losses"] for rank in shared] == [rank["losses"] for rank in plain]
    assert "list" not in [rank["rows"] for rank in shared], lines
    assert set(shared[0]["mapped"]) & set(shared[1]["mapped"]), "each rank has a copy of its own"
    assert len(lines) == 1, lines
    assert "rows" in lines[0]
    assert not lines[0].startswith("onecopy: warning")
