"""A batch arrives as it does through the stock loader: `onecopy run` swaps the transport unasked."""

import multiprocessing
import random
import weakref
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.multiprocessing.reductions import shared_cache
from torch.utils.data import DataLoader as StockLoader
from torch.utils.data import default_collate

import onecopy
from helpers.batch_datasets import LARGE, Made, tagged
from helpers.compare import assert_same
from helpers.memory import MIB
from helpers.processes import run_python
from onecopy import DataLoader
from onecopy._loader.context import UnaskedContext

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def unchanged(sample):
    return sample


def received(cls, make, count=1):
    """What `make` returns in a worker, once it has arrived."""
    return list(cls(Made(make, count), None, num_workers=1, collate_fn=unchanged, timeout=60))


def values_of(array):
    if isinstance(array, np.ndarray):
        return np.array(array)
    plain = array.detach().as_subclass(torch.Tensor).resolve_conj()
    return np.array((plain.float() if plain.dtype is torch.bfloat16 else plain).numpy())


def traits(array):
    """What a program can tell about an array, beside its values."""
    if isinstance(array, np.ndarray):
        flags = array.flags
        return type(array), array.dtype, array.shape, array.strides, flags.writeable, flags.owndata
    return (
        *(type(array), array.dtype, tuple(array.shape), array.stride(), array.data_ptr() % 64),
        *(array.requires_grad, array.is_leaf, array._is_view(), array.is_conj(), sorted(vars(array))),
    )


def after_each_edit(batch):
    """The values of all the arrays, at first and after each one has been changed in place."""
    seen = [list(map(values_of, batch))]
    for number, array in enumerate(batch):
        if isinstance(array, np.ndarray):
            array[...] = number
        else:
            array.detach().fill_(number)
        seen.append(list(map(values_of, batch)))
    return seen


def assert_alike(ours, stock):
    assert list(map(traits, ours)) == list(map(traits, stock))
    assert_same(after_each_edit(ours), after_each_edit(stock))


def with_attribute(tensor):
    tensor.note = lambda: "cannot be pickled"
    return tensor


CASES = {
    "shifted": lambda x: (x[:, :-1], x[:, 1:]),
    "features and label": lambda x: (x[:, :-1], x[:, -1]),
    "whole and parts": lambda x: (x[1], x, x.T, x[2, 3], x[:0]),
    "chunks": lambda x: x.split(3),
    "other dtypes": lambda x: (x[1:].view(torch.uint8)[:, 1:], x.view(torch.int32), x.view(torch.int16)[2]),
    "equal views": lambda x: (x[:], x.detach()),
    "every other": lambda x: (x[:, ::2],),
    "expanded": lambda x: (x[1].expand(3, -1), x[1, 2].expand(4, 4)),
    "windows": lambda x: (x[1].unfold(0, 4, 1),),
    "channels last": lambda x: (x.view(2, 4, 2, -1).contiguous(memory_format=torch.channels_last),),
    "one channel last": lambda x: (x.view(2, 4, -1, 1).permute(0, 3, 1, 2),),
    "empty": lambda x: (x[:, :0], torch.empty(0, 3).T),
    "gradients": lambda x: (x[1:].requires_grad_(), torch.nn.Parameter(x[:2]), torch.nn.Parameter(x, False)),
    "subclass": lambda x: (tagged(x[:, 1:]), x[:, :-1], tagged(x[1]).requires_grad_()),
    "attributes": lambda x: (with_attribute(x[1]), with_attribute(x[:].requires_grad_())),
    "conjugate": lambda x: (torch.view_as_complex(x.view(-1, 2)).conj(), x),
    "two storages on one array": lambda x: (torch.from_numpy(x.numpy()[1:]), torch.from_numpy(x.numpy())),
    "tensor and ndarray": lambda x: (x.numpy(), x),
    "ndarray views": lambda x: (x.numpy()[:-1], x.numpy()[1:], x.numpy()[:, 1:], x.numpy()[::-1]),
    "ndarray orders": lambda x: (x.numpy().T, x.numpy().T[::2], x.numpy().reshape(2, 4, -1).swapaxes(0, 1)),
    "read-only ndarray": lambda x: (np.broadcast_to(x.numpy(), x.shape), np.broadcast_to(x[0], x.shape)),
    "odd ndarrays": lambda x: (x.numpy().astype(">f4"), x.numpy().view(np.recarray), x[0, 0].numpy()),
}


def numbered(columns):
    return torch.arange(8.0 * columns).view(8, columns).clone()


@pytest.mark.parametrize("columns", [6, 30, 5000, LARGE // 4])
def test_layout_and_aliases(columns):
    def make(index):
        return list(CASES.values())[index](default_collate(list(numbered(columns))))

    ours, stock = (received(cls, make, len(CASES)) for cls in (DataLoader, StockLoader))
    for name, one, other in zip(CASES, ours, stock, strict=True):
        print(name)
        assert_alike(one, other)


@pytest.mark.parametrize("name", CASES)
def test_views_of_shared_data_act_as_those_of_unshared_data(name):
    plain = numbered(LARGE // 4)
    shared = onecopy.share(plain.clone(), exact=True)
    (stock,) = received(StockLoader, lambda _: CASES[name](plain))
    first, second = received(DataLoader, lambda _: CASES[name](shared), 2)
    expected = list(map(values_of, stock))
    assert_alike(first, stock)
    assert_same(list(map(values_of, second)), expected)
    assert torch.equal(shared, plain)


def some_view(chance, tensor):
    for _ in range(chance.randrange(1, 5)):
        axis = chance.randrange(tensor.ndim)
        length = tensor.shape[axis]
        start = chance.randrange(min(length, 6))
        cut = slice(start, start + chance.choice([1, 2, 5, length]), chance.choice([1, 1, 1, 3]))
        tensor = tensor[(slice(None),) * axis + (cut,)].transpose(0, chance.randrange(tensor.ndim))
    if tensor.numel() < 1000:
        tensor = chance.choice(
            [tensor, tensor.expand(2, *tensor.shape), tensor.unfold(0, len(tensor) // 2 or 1, 1)]
        )
    return tensor


def can_be_flat(tensor):
    return [tensor.flatten(axis, axis + 1).data_ptr() == tensor.data_ptr() for axis in range(tensor.ndim - 1)]


@pytest.mark.parametrize("shape", [(4, 7, 9), (3, 40, 500), (3, 2, 150_000), (500, 400, 3)])
def test_random_views_of_one_storage(shape):
    def make(seed):
        chance, base = random.Random(seed), torch.arange(float(np.prod(shape))).view(shape)
        return [some_view(chance, base) for _ in range(chance.choice([1, 1, 2, 4]))]

    for seed, batch in enumerate(received(DataLoader, make, 60)):
        originals = make(seed)
        for ours, original in zip(batch, originals, strict=True):
            assert ours.is_contiguous() == original.is_contiguous()
            assert can_be_flat(ours) == can_be_flat(original)
        assert_same(after_each_edit(batch), after_each_edit(originals))


def test_windows_of_a_long_signal_cost_only_themselves():
    signal = torch.zeros(16, 2_000_000)

    def make(index):
        return signal[:, index : index + 99], signal[:, index + 1 : index + 100], signal[:, -50:]

    before = psutil.Process().memory_info().rss
    kept = received(DataLoader, make, 20)
    assert psutil.Process().memory_info().rss - before < 30 * MIB
    inputs, targets, tail = kept[0]
    assert inputs.stride() == targets.stride() == signal.stride()
    assert inputs.add_(1).sum() == targets.sum() + 16
    assert tail.untyped_storage().nbytes() < 2 * tail.nbytes


def test_an_edit_of_one_view_does_not_upset_autograd_about_another():
    ((inputs, targets),) = received(DataLoader, lambda _: CASES["shifted"](numbered(6)))
    loss = (torch.ones(5, requires_grad=True) * inputs).sum()
    targets[:, -1] = 0
    loss.backward()


def test_what_torch_takes_apart():
    def make(_):
        dense = numbered(6)
        return dense.to_sparse(), dense.to_sparse_csr(), dense.untyped_storage(), dense[1], dense.to("meta")

    ((coo, csr, storage, row, meta),) = received(DataLoader, make)
    assert torch.equal(coo.to_dense(), numbered(6))
    assert torch.equal(csr.to_dense(), numbered(6))
    assert storage.data_ptr() + 6 * 4 == row.data_ptr()
    assert meta.is_meta


@pytest.mark.parametrize("cls", [StockLoader, DataLoader])
def test_resizing(cls):
    ((full, empty, small),) = received(cls, lambda _: (torch.ones(4, 4), torch.ones(0), np.ones(100)))
    assert full.resize_(2, 3).resize_(16).sum() == 16
    assert len(empty.resize_(9)) == 9
    small.resize(200, refcheck=False)


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("made_by", ["torch", "onecopy"])
def test_memory_that_the_user_made_for_writing_stays_live_only_under_run(size, made_by):
    flags = torch.zeros(size).share_memory_() if made_by == "torch" else torch.from_numpy(onecopy.zeros(size))
    dataset = Made(lambda _: (flags[1:], tagged(flags)), 2)
    for context, expected in (onecopy.context(), [0, 0, 0]), (UnaskedContext(None), [4, 2, 2]):
        loader = StockLoader(
            dataset, None, num_workers=1, collate_fn=unchanged, multiprocessing_context=context
        )
        for view, subclass in loader:
            view += 1
            subclass[0] += 2
        assert flags[:3].tolist() == expected


def test_a_memmap_that_share_has_met_arrives_as_a_copy(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(LARGE))
    dataset = Made(None, 1)
    dataset.rows = np.load(tmp_path / "a.npy", mmap_mode="r+")
    onecopy.share(dataset, exact=True)
    (rows,) = received(DataLoader, lambda _: dataset.rows[1:])
    rows += 1
    assert type(rows) is np.memmap
    assert not dataset.rows.any()


def _adds_one(tasks, results):
    inputs, targets = tasks.get()
    inputs += 1
    results.put(targets.sum().item())


@pytest.fixture
def sent_storages(nothing_leaks):
    """torch's records of them. In torch 2.6 the last batch's memory goes only with its record."""
    yield shared_cache
    shared_cache.free_dead_references()


@pytest.mark.guards("Probe.SENT_STORAGES")
def test_batches_that_were_sent_on_do_not_pile_up(sent_storages):
    alive = weakref.WeakSet()
    for batch in DataLoader(Made(lambda _: torch.zeros(LARGE), 20), None, num_workers=1):
        alive.add(batch.untyped_storage().onecopy_memory)
        ForkingPickler.loads(ForkingPickler.dumps(batch))
    assert len(alive) <= 2
    assert sum(each.expired() for each in sent_storages.values()) <= 2


@pytest.mark.parametrize("columns", [6, LARGE // 4])
def test_a_batch_that_is_sent_on(columns, sent_storages):
    (batch,) = received(DataLoader, lambda _: CASES["shifted"](torch.zeros(8, columns)))
    context = multiprocessing.get_context("fork")
    tasks, results = context.SimpleQueue(), context.SimpleQueue()
    child = context.Process(target=_adds_one, args=(tasks, results))
    child.start()
    tasks.put(batch)
    assert results.get() == batch[1].sum() == 8 * (columns - 2)
    child.join()


def test_the_file_system_strategy():
    assert run_python(Path(__file__).with_name("scripts") / "file_system_strategy.py") == "True\n"


def test_a_plain_batch_keeps_its_values_and_its_aliases():
    def make(_):
        names, pair = ["a", "\ud800é", b"b", None, True, 2**70, -0.0], ([], 1)
        return {1: names, "t": (torch.ones(2, 1).T, [torch.tensor(True), names]), None: [pair, pair], "e": ()}

    (batch,) = received(DataLoader, make)
    assert_same(batch, make(0))
    assert batch[1] is batch["t"][1][1]
    assert batch[None][0] is batch[None][1]
    assert traits(batch["t"][0]) == traits(received(StockLoader, make)[0]["t"][0])


def test_what_only_looks_like_a_plain_batch():
    def make(index):
        cycle, twice = [], [torch.ones(2)]
        cycle.append(cycle)
        return [(..., torch.ones(1)), cycle, (twice, twice), {(1, 2): bytearray(2)}][index]

    dots, cycle, twice, other = received(DataLoader, make, 4)
    assert dots[0] is ...
    assert cycle[0] is cycle
    assert twice[0] is twice[1]
    assert_same(other, make(3))
