"""Pinning, copies to a device, and workers beside CUDA. They skip without a GPU."""

import copy
import json
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onecopy
from helpers.memory import MIB
from helpers.processes import environment, run_python, sent
from helpers.record_classes import Holder
from helpers.sample_data import records
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import mapping_at

SCRIPTS = Path(__file__).with_name("scripts")

torch = pytest.importorskip("torch")
kinds = pytest.importorskip("helpers.batch_datasets")

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")


def ids_of(batches):
    """Every element of a batch equals its sample's index."""
    for batch in batches:
        for name in "image", "small":
            assert torch.equal(batch[name], batch["id"].expand_as(batch[name]).float())
    return [index for batch in batches for index in batch["id"].flatten().tolist()]


def to_device(batch):
    return {name: tensor.cuda(non_blocking=True) for name, tensor in batch.items()}


@pytest.mark.parametrize("persistent", [False, True])
def test_pinned_batches_from_workers_that_start_after_cuda(context, persistent):
    torch.ones(1, device="cuda")
    options = {"persistent_workers": persistent, "multiprocessing_context": context, "pin_memory": True}
    loader = onecopy.DataLoader(kinds.Made(kinds.mixed, 64), 2, num_workers=2, **options)
    for _ in range(2):
        copies = []
        for batch in loader:
            assert all(tensor.is_pinned() for tensor in batch.values())
            copies.append(to_device(batch))
        assert ids_of(copies) == list(range(64))


@pytest.mark.parametrize("pin", [False, True])
def test_a_batch_may_be_dropped_while_its_copy_waits_in_the_stream(pin):
    """Its memory goes back to the workers, which must not overwrite what the device has yet to read."""
    copies, busy = [], torch.ones(6000, 6000, device="cuda")
    for batch in onecopy.DataLoader(kinds.Made(kinds.mixed, 200), 2, num_workers=4, pin_memory=pin):
        busy @ busy
        copies.append(to_device(batch))
    assert ids_of(copies) == list(range(200))


def test_forks_beside_the_pinning_thread():
    copies = []
    for batch in onecopy.DataLoader(kinds.Made(kinds.mixed, 60), 2, num_workers=2, pin_memory=True):
        assert len(list(onecopy.DataLoader(range(2), num_workers=1))) == 2
        copies.append(to_device(batch))
    assert ids_of(copies) == list(range(60))


def test_views_of_shared_data_are_pinned_and_copied():
    plain = torch.rand(16, 600_000)
    loader = onecopy.DataLoader(onecopy.share(plain), None, num_workers=2, pin_memory=True)
    assert torch.equal(torch.stack([row.cuda(non_blocking=True) for row in loader]).cpu(), plain)


def test_copying_to_the_device_leaves_the_pages_shared():
    shared = onecopy.share(torch.arange(8 * MIB))
    assert shared.cuda(non_blocking=True)[-1] == shared.pin_memory()[-1] == 8 * MIB - 1
    mapping = mapping_at(shared.data_ptr())
    assert WrittenPages(mapping).within(0, mapping.size) == []


def test_locking_a_shared_tensor_in_place_copies_it():
    shared, runtime = onecopy.share(torch.arange(8 * MIB)), torch.cuda.cudart()
    assert runtime.cudaHostRegister(shared.data_ptr(), shared.nbytes, 0) == runtime.cudaError.success
    try:
        mapping = mapping_at(shared.data_ptr())
        copied = sum(end - start for start, end in WrittenPages(mapping).within(0, mapping.size))
        assert copied > shared.nbytes - mmap.PAGESIZE
        assert shared.cuda(non_blocking=True)[-1] == sent(shared)[1][-1] == 8 * MIB - 1
    finally:
        runtime.cudaHostUnregister(shared.data_ptr())


def test_audit_finds_a_pinned_tensor():
    holder = Holder(buffer=torch.ones(MIB).pin_memory())
    assert "Pinned" in onecopy.audit(holder).findings[0].cause


def test_cuda_tensors_are_left_alone():
    tensor = torch.zeros(MIB, device="cuda")
    assert onecopy.share(tensor) is onecopy.share(Holder(t=tensor)).t is onecopy.share([tensor])[0] is tensor
    with pytest.raises(TypeError, match="move whole batches"):
        onecopy.Ring(1).append({"x": tensor})
    assert onecopy.once(lambda: Holder(rows=records(5000), t=torch.ones(2, device="cuda"))).t.is_cuda


def test_with_cuda_as_the_default_device(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6.0))
    with torch.device("cuda"):
        made = [
            onecopy.zeros(6, torch.float32),
            onecopy.full(6, torch.arange(6.0)),
            onecopy.load(tmp_path / "x.npy", dtype=torch.bfloat16),
        ]
    assert [(tensor.device.type, tensor[-1].item()) for tensor in made] == [
        ("cpu", 0),
        ("cpu", 5),
        ("cpu", 5),
    ]


def test_once_and_a_refill_after_cuda_has_started():
    assert run_python(SCRIPTS / "after_cuda.py") == "[2.0, 2.0] 16\n"


@pytest.mark.parametrize(("rows", "verdict"), [(0, "clean"), (40_000_000, "ranks")])
def test_watch_tells_cudas_own_memory_from_data(tmp_path, rows, verdict):
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    job = sys.executable, *torchrun, SCRIPTS / "cuda_training.py", str(rows)
    watch = sys.executable, "-m", "onecopy", "watch", "--interval=0.5", "--json", tmp_path / "samples"
    subprocess.run([*watch, "--", *job], check=True, env=environment())
    last = json.loads((tmp_path / "samples").read_text().splitlines()[-1])
    assert [found["kind"] for found in last["verdict"]] == [verdict]


@pytest.mark.parametrize("exact", [False, True])
def test_records_are_pinned_and_copied_with_their_edits(exact):
    rows = [{"x": torch.full((size,), float(i))} for i, size in enumerate([3, 300, 30_000] * 20)]
    shared = onecopy.share(copy.deepcopy(rows), exact=exact)
    if exact:
        for each in rows, shared:
            each[5]["x"] += 0.5
    loader = torch.utils.data.DataLoader(shared, None, num_workers=2, pin_memory=True)
    for row, batch in zip(rows, loader, strict=True):
        assert batch["x"].is_pinned()
        assert torch.equal(batch["x"].cuda(non_blocking=True).cpu(), row["x"])


def test_exact_records_keep_what_is_moved_to_the_device():
    rows = onecopy.share([{"x": torch.full((300,), float(i))} for i in range(2000)], exact=True)
    for row in rows[:500]:
        row["x"] = row["x"].cuda()
    rows[600]["x"].copy_(torch.ones(300, device="cuda"))
    rows[700]["x"].data = rows[700]["x"].cuda()
    assert [row["x"].is_cuda for row in rows] == [i < 500 or i == 700 for i in range(2000)]
    assert [row["x"][-1].item() for row in rows] == [1 if i == 600 else i for i in range(2000)]


def test_exact_leaves_a_pinned_tensor_pinned():
    holder = onecopy.share(Holder(buffer=torch.ones(MIB).pin_memory()), exact=True)
    rows = onecopy.share([{"x": torch.ones(300).pin_memory()}, *records(2000)], exact=True)
    assert holder.buffer.is_pinned()
    assert rows[0]["x"].is_pinned()
