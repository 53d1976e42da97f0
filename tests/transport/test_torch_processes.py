"""The stock DataLoader and torch.multiprocessing, under each start method."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Subset

from helpers.compare import assert_same
from helpers.memory import MIB, growth_from
from helpers.processes import run_python, run_script, sent
from helpers.sample_data import records
from onecopy import SharedList, share

SCRIPTS = Path(__file__).with_name("scripts")


class Mixed(Dataset):
    def __init__(self, count):
        self.rows = records(count)
        self.features = torch.arange(count * 8.0).view(count, 8)
        self.ragged = [np.full(i % 5 + 1, i) for i in range(count)]
        self.seen = torch.zeros(count).share_memory_()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.seen[index] += 1
        return self.rows[index], self.features[index], self.ragged[index].sum()


class Slices(Dataset):
    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        return self.array[index]


class Growth(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return 1

    def __getitem__(self, index):
        def read():
            assert sum(len(row["tags"]) for row in self.rows) == 2 * len(self.rows)

        return growth_from(read)


def epoch(dataset, **options):
    return list(
        DataLoader(
            dataset, batch_size=64, shuffle=True, generator=torch.Generator().manual_seed(0), **options
        )
    )


def test_batches_equal_those_of_the_plain_dataset(context):
    dataset = Subset(Mixed(4000), list(range(1, 4000, 2)))
    expected = epoch(dataset)
    assert_same(epoch(share(dataset), num_workers=2, multiprocessing_context=context), expected)
    assert type(dataset.dataset.rows) is SharedList
    assert dataset.dataset.seen[:2].tolist() == [0, 2]


def test_unbatched_views_come_back_and_can_be_edited(context):
    dataset = share(Slices(torch.arange(30_000.0).view(300, 100)))
    rows = list(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=context))
    assert torch.equal(torch.stack(rows), dataset.array)
    for row in rows:
        row.zero_()
    assert dataset.array[-1, -1] == 29_999


def test_editing_a_batch_never_reaches_a_memmaps_file(context, tmp_path):
    dataset = share(Slices(np.memmap(tmp_path / "m", "f4", "w+", shape=(3, 100))))
    for row in DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=context):
        row += 1
    assert not dataset.array.any()


@pytest.mark.measures
def test_reading_everything_copies_nothing_into_a_worker(context):
    def growth(dataset):
        return next(
            iter(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=context))
        )

    dataset = Growth(records(200_000))
    if context.get_start_method() == "fork":
        assert growth(dataset) > 15 * MIB
    assert growth(share(dataset)) < 3 * MIB


def rank_main(rank, dataset, seen):
    dataset.features[0] += 1
    seen[rank] = dataset[3000 + rank][1][0] + dataset.features[0, 0]


def test_torch_multiprocessing_spawn(context):
    dataset, seen = share(Mixed(4000)), torch.zeros(2).share_memory_()
    torch.multiprocessing.start_processes(
        rank_main, (dataset, seen), 2, start_method=context.get_start_method()
    )
    assert seen.tolist() == [24_001, 24_009]
    assert dataset.features[0, 0] == 0


def test_derived_tensors_travel_by_reference():
    array = share(np.arange(100_000.0))
    for tensor in (
        torch.from_numpy(array),
        torch.from_numpy(array[9:]).unfold(0, 50, 7).T,
        torch.as_tensor(array).view(torch.int32),
    ):
        length, arrived = sent(tensor)
        assert length < 1024
        assert arrived.stride() == tensor.stride()
        assert not tensor.is_shared()
        assert torch.equal(arrived, tensor)


@pytest.mark.parametrize("order", ["torch, onecopy", "onecopy, torch"])
def test_either_import_order(order):
    assert run_python(SCRIPTS / "import_order.py", order).split() == ["True", "False", "5", "True"]


def test_importing_and_sharing_do_not_import_torch(tmp_path):
    script = """
        import sys, numpy as np, onecopy
        from helpers.processes import sent
        sent(onecopy.share([{"x": np.arange(3)[1:]}]))[1][0]
        print({"torch", "pandas", "pyarrow", "rich", "psutil"} & set(sys.modules))
    """
    assert run_script(tmp_path, script) == "set()\n"
