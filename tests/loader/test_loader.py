"""onecopy.DataLoader gives the stock loader's batches, in bounded memory."""

import gc
import inspect
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import BatchSampler, RandomSampler, Subset, TensorDataset, WeightedRandomSampler
from torch.utils.data import DataLoader as StockLoader

import onecopy
from helpers import batch_datasets as kinds
from helpers.batch_datasets import Made, Stream
from helpers.compare import assert_same
from helpers.memory import MIB, growth_from
from helpers.processes import environment, run_python, run_script
from helpers.sample_data import records
from onecopy import DataLoader

SCRIPTS = Path(__file__).with_name("scripts")

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:'pin_memory' argument")


def comparable(value):
    if isinstance(value, torch.Tensor):
        plain = (
            value.detach().as_subclass(torch.Tensor) if value.layout is torch.strided else value.to_dense()
        )
        data = plain.resolve_conj().to(torch.complex128).numpy()
        return type(value), value.layout, value.dtype, value.requires_grad, data, comparable(vars(value))
    if isinstance(value, kinds.Sample):
        return type(value), comparable(vars(value))
    if isinstance(value, (dict, list, tuple)):
        return type(value), [
            comparable(part) for part in (value.items() if isinstance(value, dict) else value)
        ]
    return value


def epochs(cls, dataset, seed, count=2, **options):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    loader = cls(dataset, **options)
    return [comparable(list(loader)) for _ in range(count)], torch.rand(1).item()


def some_options(seed):
    chance = random.Random(seed)
    options = {"num_workers": chance.choice([0, 1, 2, 3]), "pin_memory": chance.random() < 0.2}
    if options["num_workers"]:
        options |= {"persistent_workers": chance.random() < 0.5, "prefetch_factor": chance.choice([1, 2, 5])}
        options |= {
            "timeout": chance.choice([0, 60]),
            "worker_init_fn": chance.choice([None, kinds.mark_worker]),
        }
    size = chance.choice([None, 1, 4])
    options |= {"batch_size": size, "drop_last": bool(size) and chance.random() < 0.5}
    options["collate_fn"] = chance.choice([None, None, tuple])
    if chance.random() < 0.3:
        return Stream(kinds.drawn, 9), options
    order = chance.choice([{}, {"shuffle": True}, {"sampler": WeightedRandomSampler(range(1, 15), 11)}, None])
    if order is None:
        order = {
            "batch_sampler": BatchSampler(RandomSampler(range(14)), 3, False),
            "batch_size": 1,
            "drop_last": False,
        }
    return Made(kinds.drawn, 14), options | order


@pytest.mark.parametrize("seed", range(20))
def test_the_same_seed_gives_the_stock_loaders_batches(seed):
    dataset, options = some_options(seed)
    assert_same(epochs(DataLoader, dataset, seed, **options), epochs(StockLoader, dataset, seed, **options))


def test_batches_of_any_structure_and_size_keep_their_types():
    dataset = Made(kinds.anything, 120)
    loaders = (cls(dataset, collate_fn=tuple, num_workers=1) for cls in (DataLoader, StockLoader))
    for ours, stock in zip(*loaders, strict=True):
        assert_same(comparable(ours), comparable(stock))


def test_each_start_method(context):
    method = context.get_start_method()
    loader = DataLoader(Made(kinds.mixed, 8), 2, num_workers=1, multiprocessing_context=method)
    assert loader.multiprocessing_context.get_start_method() == method
    batches = list(loader)
    assert_same(comparable(batches), comparable(list(StockLoader(loader.dataset, 2))))
    assert not any(tensor.is_shared() for tensor in batches[0].values())  # as they are through /dev/shm


def test_arguments_and_the_three_ways_in():
    assert inspect.signature(DataLoader.__init__) == inspect.signature(StockLoader.__init__)
    dataset = Made(kinds.on_fast_path, 1)
    stock = StockLoader(dataset, None, num_workers=1)
    assert list(stock) == [False]
    assert onecopy.upgrade(stock) is stock
    assert list(onecopy.upgrade(stock)) == [True]
    assert list(StockLoader(dataset, None, num_workers=1, multiprocessing_context=onecopy.context())) == [
        True
    ]
    late = DataLoader(dataset, None, multiprocessing_context=onecopy.context())
    assert list(late) == list(onecopy.upgrade(StockLoader(dataset, None))) == [False]
    with pytest.raises(ValueError, match="upgrade each"):
        onecopy.upgrade([stock])
    with pytest.raises(ValueError, match="fork, spawn"):
        onecopy.context("thread")
    with onecopy.context().Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]
        assert onecopy.context().Queue().qsize() == 0


def test_out_of_order():
    loader = DataLoader(Made(partial(kinds.troubled, "stalls"), 40), None, num_workers=2, in_order=False)
    got = list(loader)
    assert sorted(got) == list(range(40))
    assert got.index(3) > 4


def test_more_in_flight_than_a_socket_holds():
    loader = DataLoader(
        Made(lambda i: kinds.filled(i, 5000), 3000), None, num_workers=1, prefetch_factor=2500
    )
    batches = iter(loader)
    time.sleep(0.5)
    assert [batch[-1].item() for batch in batches] == list(range(3000))


def test_aliases_strides_and_shared_data():
    rows, volume = onecopy.share(records(100)), onecopy.share(torch.arange(2e6))
    image = torch.rand(4, 3, 300, 300).contiguous(memory_format=torch.channels_last)
    dataset = Made(
        lambda i: [(image, image, rows[i:], volume[:9], volume, [kinds.filled(n) for n in range(12)])], 2
    )
    for index, [(first, second, part, small, large, many)] in enumerate(
        DataLoader(dataset, None, num_workers=1, collate_fn=list)
    ):
        assert first is second
        assert first.stride() == image.stride()
        assert torch.equal(first, image)
        assert part == rows[index:]
        assert [tensor[-1] for tensor in many] == list(range(12))
        assert small.add_(1)[0] == large[0] == 1
        assert volume[0] == 0


@pytest.mark.parametrize(
    "wrap", [lambda data: data, lambda data: Subset(Subset(data, range(50, 0, -1)), [3, 1, 4] * 9)]
)
def test_a_tensor_dataset_is_gathered_in_one_step(wrap, monkeypatch):
    tensors = (
        torch.rand(60, 70_000),
        torch.arange(60),
        torch.rand(3, 60).T.bfloat16(),
        torch.rand(60, 2) > 0.5,
    )
    dataset, options = (
        wrap(TensorDataset(*onecopy.share(tensors))),
        {"batch_size": 8, "shuffle": True, "num_workers": 1},
    )
    expected = epochs(StockLoader, dataset, 0, 1, **options)
    with pytest.raises(IndexError, match="out of"):
        list(DataLoader(dataset, 2, sampler=[0, 60], num_workers=1))
    assert next(iter(DataLoader(dataset, 1, sampler=[-1], num_workers=1)))[1] == dataset[-1][1]
    monkeypatch.setattr(torch, "stack", None)
    assert_same(epochs(DataLoader, dataset, 0, 1, **options), expected)


def values_of(batches):
    for batch in batches:
        assert all(
            torch.equal(batch[name], batch["id"].expand_as(batch[name]).float())
            for name in ("image", "small")
        )
    return [index for batch in batches for index in batch["id"].flatten().tolist()]


@pytest.mark.parametrize("collate", [None, kinds.ReusesItsOutput(), kinds.SpoilsItsLastOutput()], ids=type)
def test_nothing_overwrites_a_batch(collate):
    loader = DataLoader(Made(kinds.mixed, 24), 2, num_workers=2, collate_fn=collate, persistent_workers=True)
    kept = [batch for number, batch in enumerate(loader) if number % 3 == 0]
    for batch in loader:
        for tensor in batch.values():
            tensor.zero_()
        if len(kept) == 4:
            kept.append(kept[0])
    next(iter(loader))
    assert values_of(list(loader)) == list(range(24))
    assert values_of(kept) == [0, 1, 6, 7, 12, 13, 18, 19, 0, 1]


def test_two_live_iterators_and_an_early_break():
    loader = DataLoader(Made(kinds.mixed, 12), 1, num_workers=1)
    for outer, (first, second) in enumerate(zip(loader, loader, strict=True)):
        inner = next(iter(loader))
        assert values_of([first, second, inner]) == [outer, outer, 0]
        if outer == 4:
            break


def test_a_forked_child_keeps_the_batch_that_it_inherited():
    batches = iter(DataLoader(Made(kinds.filled, 30), 1, num_workers=1))
    held, go = [next(batches), next(batches)], multiprocessing.Event()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: go.wait() and sys.exit(int(held[1].max()) + 6)
    )
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 28
    go.set()
    child.join()
    assert child.exitcode == 7


@pytest.mark.alone
def test_one_small_field_from_each_of_50_000_batches():
    assert (
        int(run_python(SCRIPTS / "keep_small_fields.py")) < 60 * MIB
    )  # the batches were 2 GB, and a tensor object is 0.6 KB


def shared_memory():
    with open("/proc/meminfo") as file:
        return int(file.read().split("Shmem:")[1].split()[0]) << 10


@pytest.mark.alone
@pytest.mark.parametrize(("workers", "persistent"), [(2, False), (6, True)])
def test_memory_in_flight_is_bounded_and_released(workers, persistent):
    before, size, peak = shared_memory(), 8 * 4 * kinds.LARGE, 0
    batches = iter(
        DataLoader(Made(kinds.filled, 8 * 50), 8, num_workers=workers, persistent_workers=persistent)
    )
    for number, _batch in enumerate(batches):
        time.sleep(0.1 * (number % 20 == 0))
        peak = max(peak, shared_memory() - before)
    del _batch
    assert 2 * workers * size < peak < 1.25 * (2 * workers + 2) * size
    deadline = time.monotonic() + 5 * persistent
    while shared_memory() > before + size / 2:
        assert time.monotonic() < deadline


class KeepsLast:
    def __call__(self, samples):
        self.last = torch.utils.data.default_collate(samples)
        return self.last


@pytest.mark.alone
@pytest.mark.memfd
@pytest.mark.parametrize("collate", [None, KeepsLast()])
def test_neither_a_fork_nor_a_kept_result_strands_slabs(collate):
    before, size, peak = shared_memory(), 4 * 4 * kinds.LARGE, 0
    for number, batch in enumerate(
        DataLoader(Made(kinds.filled, 4 * 30), 4, num_workers=1, collate_fn=collate)
    ):
        if collate is None:
            list(DataLoader([0], num_workers=1))
        peak = max(peak, shared_memory() - before)
        assert batch[0, -1] == 4 * number
    assert peak < 7 * size


def test_a_forked_child_has_its_own_copy_of_kept_batches():
    batches = list(
        DataLoader(Made(lambda i: kinds.filled(i).numpy(), 40), None, num_workers=1, collate_fn=np.asarray)
    )

    def overwrite(_):
        seen = [float(batch[-1]) for batch in batches]
        for batch in batches:
            batch.fill(-1)
        return seen

    assert list(DataLoader([0], num_workers=1, collate_fn=overwrite)) == [list(range(40))]
    assert [batch[-1] for batch in batches] == list(range(40))


@pytest.mark.parametrize("size", [4, 1000, kinds.LARGE])
def test_numpy_views_outlive_torchs_moving_of_a_batch(size):
    views = []
    for batch in DataLoader(Made(lambda i: kinds.filled(i, size), 12), num_workers=1):
        views.append(batch.numpy())
        batch.share_memory_()
    assert [view[0, 0] for view in views] == [view[0, -1] for view in views] == list(range(12))


def test_a_collate_fn_that_borrows_torchs_allocation_gets_zeros():
    def collate(_):
        out = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(2 * kinds.LARGE))
        was_zero = not out.numpy().any()
        out.numpy().fill(1)
        return was_zero

    assert list(DataLoader(range(3), num_workers=1, collate_fn=collate)) == [True] * 3


def test_a_loader_starts_although_dev_shm_is_full(tmp_path, in_namespace):
    launcher = in_namespace(
        "mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero > /dev/shm/full"
    )
    source = "import onecopy; print(sum(onecopy.DataLoader(range(9), num_workers=2)).item())"
    assert run_script(tmp_path, source, launcher=launcher) == "36\n"


def troubled(trouble, **options):
    return iter(DataLoader(Made(partial(kinds.troubled, trouble), 6), None, num_workers=1, **options))


@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        ("raises", KeyError, "(?s)worker process 0.*no such sample"),
        ("unpicklable", TypeError, "cannot pickle"),
    ],
)
@pytest.mark.guards("Probe.WORKER_LOOP")
def test_an_error_arrives_in_its_batchs_place(trouble, error, message):
    batches = troubled(trouble)
    assert [next(batches) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(error, match=message):
        next(batches)
    assert list(batches) == [4, 5]


def test_timeout():
    with pytest.raises(RuntimeError, match=r"timed out after 0\.7"):
        list(troubled("stalls", timeout=0.7))


def test_a_killed_worker_raises(context):
    with pytest.raises(RuntimeError, match=r"exited unexpectedly|is killed"):
        list(troubled("dies", multiprocessing_context=context))


def test_a_killed_parent_leaves_no_workers():
    with subprocess.Popen(
        [sys.executable, SCRIPTS / "busy_workers.py"], stdout=-1, stderr=-3, env=environment()
    ) as job:
        workers = [psutil.Process(int(job.stdout.readline())) for _ in range(3)]
        job.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.01)


def test_200_loaders_leak_nothing():
    run_python(SCRIPTS / "many_loaders.py")


@pytest.mark.parametrize("others", [0, 40], ids=["a recent batch", "one of many that are kept"])
def test_a_fork_loses_no_writes_that_another_thread_makes_to_a_batch(others):
    for _ in range(4):
        sizes = [10_000_000] + [kinds.LARGE] * others
        batch, *kept = DataLoader(
            Made(lambda i, sizes=sizes: torch.zeros(sizes[i]), len(sizes)), num_workers=1
        )
        stop = threading.Event()

        def work(batch=batch, stop=stop):
            adds = 0
            while not stop.is_set():
                batch.add_(1)
                adds += 1
            return adds

        with ThreadPoolExecutor(1) as thread:
            adding = thread.submit(work)
            time.sleep(0.05)
            list(DataLoader(range(2), num_workers=1))
            stop.set()
        assert batch.eq(adding.result()).all()
        assert not any(other.any() for other in kept)


def test_a_child_keeps_its_batches_beside_a_thread_that_fetches_and_despite_ctrl_c():
    assert run_python(SCRIPTS / "fork_beside_fetching.py") == "{0}\n"


@pytest.mark.measures
def test_batches_that_are_kept_and_edited_are_held_once():
    assert 0.9 < float(run_python(SCRIPTS / "keep_edited_batches.py")) < 1.2


def test_shared_data_that_was_lost_on_its_way_says_so():
    class Vanishing:
        def __reduce__(self):
            shutil.rmtree(os.environ["ONECOPY_DIR"])
            return int, ()

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONECOPY_DIR", folder)
        dataset = Made(lambda _: (Vanishing(), onecopy.share(torch.ones(kinds.LARGE))), 1)
        ((_, tensor),) = DataLoader(dataset, None, num_workers=1, collate_fn=tuple)
    with pytest.raises(onecopy.OneCopyError, match="is gone"):
        tensor.sum()


def test_a_forked_worker_inherits_all_its_modules():
    """What it imports for itself is private memory: 4 MiB in each worker for `numpy.random` alone."""
    assert run_python(SCRIPTS / "worker_imports.py") == "[]\n"


def _collect(_):
    return growth_from(gc.collect)


@pytest.mark.measures
@pytest.mark.guards("Patch.GC_FREEZE")
def test_a_collection_in_a_forked_worker_copies_nothing_that_it_inherited():
    ours, stock = (
        next(iter(cls(Made(_collect, 1), num_workers=1, multiprocessing_context="fork")))
        for cls in (DataLoader, StockLoader)
    )
    assert ours < stock / 5


@pytest.mark.measures
@pytest.mark.guards("Patch.GC_FREEZE")
def test_a_fork_servers_worker_collects_its_own_objects_and_copies_none_of_torchs():
    found = json.loads(run_python(SCRIPTS / "collecting_workers.py"))
    assert found["stock"]["copied"] > 10 * MIB
    for ours in "loader", "refill":
        assert found[ours]["copied"] < 2 * MIB
        assert found[ours]["is_freed"]
