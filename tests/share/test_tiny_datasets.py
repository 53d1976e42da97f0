"""A ConcatDataset of very many datasets, each too small to have anything that moves."""

import numpy as np
import pytest

from helpers.memory import MIB, growth_in_worker
from helpers.optional import optional
from helpers.processes import through_workers
from onecopy import SharedList, share, unshare
from onecopy.errors import LeftPrivateWarning

torch = optional("torch")
ConcatDataset, Dataset, Subset = (
    getattr(torch.utils.data, name) for name in ("ConcatDataset", "Dataset", "Subset")
)

pytestmark = pytest.mark.filterwarnings("error::onecopy.errors.LeftPrivateWarning")


class Clip(Dataset):
    def __init__(self, number, count=5, **others):
        self.frames = [f"clip {number}, frame {frame}" for frame in range(count)]
        vars(self).update(others)

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, index):
        return self.frames[index]


def clips(count=2000, **others):
    return [Clip(number, **others) for number in range(count)]


@pytest.mark.measures
def test_workers_do_not_grow():
    dataset = ConcatDataset(clips(20_000))

    def read():
        for index in range(len(dataset)):
            dataset[index]

    assert growth_in_worker(read) > 4 * MIB
    share(dataset, exact=True)
    assert growth_in_worker(read) < MIB


def test_samples_reach_workers(context):
    expected = list(ConcatDataset(clips()))
    assert through_workers(share(ConcatDataset(clips()), exact=True), context) == expected


@pytest.mark.parametrize("wrap", [ConcatDataset, list])
def test_plain_share_names_exact(wrap):
    with pytest.warns(
        LeftPrivateWarning, match=r"(dataset\.datasets|data) .*many small datasets.*exact=True"
    ):
        share(wrap(clips(5000)))


def test_outside_references_follow():
    parts = clips()
    first, dataset = parts[0], ConcatDataset(parts)
    share(dataset, exact=True)
    assert type(parts) is SharedList
    assert dataset.datasets[0] is first
    assert dataset.datasets[9] is parts[9]
    parts[9].frames[0] = "edited"
    assert dataset[45] == "edited"
    assert unshare(dataset)[45] == "edited"


def test_a_list_of_them_and_nested_concatenations():
    assert type(share(clips(), exact=True)) is SharedList
    nested = share(ConcatDataset([ConcatDataset(clips(200)) for _ in range(50)]), exact=True)
    assert {type(inner.datasets) for inner in nested.datasets} == {SharedList}


def test_a_large_dataset_among_them_stays_a_holder():
    dataset = share(ConcatDataset([*clips(), Clip(0, 5000)]), exact=True)
    assert type(dataset.datasets) is SharedList
    assert type(dataset.datasets[-1].frames) is SharedList


def test_what_they_have_in_common_stays_one_object_and_its_bulk_moves():
    base = Clip(0, 6000)
    dataset = share(ConcatDataset([Subset(base, [at, at + 1]) for at in range(0, 6000, 2)]), exact=True)
    assert type(dataset.datasets) is SharedList
    assert dataset.datasets[7].dataset is base
    assert type(base.frames) is SharedList
    assert list(dataset) == list(Clip(0, 6000))


def test_tensor_datasets_that_view_one_tensor():
    whole = torch.arange(40_000.0)
    dataset = ConcatDataset([torch.utils.data.TensorDataset(part) for part in whole.split(20)])
    share(dataset, exact=True)
    assert type(dataset.datasets) is SharedList
    whole[21] = -1
    assert dataset[21][0] == -1


def test_each_may_have_a_lambda():
    dataset = ConcatDataset([Clip(number, scale=lambda x, by=number: x * by) for number in range(2000)])
    share(dataset, exact=True)
    assert type(dataset.datasets) is SharedList
    assert dataset.datasets[7].scale(2) == 14


def test_keep_finds_their_attributes():
    dataset = ConcatDataset([Clip(number, cache={}) for number in range(2000)])
    share(dataset, exact=True, keep="cache")
    assert type(dataset.datasets) is SharedList
    dataset.datasets[3].cache["seen"] = 1
    assert dataset.datasets[3].cache == {"seen": 1}


def test_parts_still_move_where_the_datasets_cannot():
    dataset = ConcatDataset([Clip(number, weights=np.ones(200)) for number in range(1100)])
    for clip in dataset.datasets:
        clip.get = clip.__getitem__
    in_a_set = set(dataset.datasets)
    share(dataset, exact=True)
    assert set(dataset.datasets) == in_a_set
    assert not dataset.datasets[5].weights.flags.owndata
