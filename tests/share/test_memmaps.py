"""A memmap stays on its file, and travels by reference."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from helpers.compare import assert_same
from helpers.memory import stored_bytes
from helpers.optional import optional
from helpers.processes import sent
from helpers.record_classes import Holder
from onecopy import OneCopyError, share

torch = optional("torch")

VALUES = np.arange(200_000.0).reshape(2000, 100)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    return tmp_path / "a.npy"


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_it_and_its_views_travel_by_reference(path, mode):
    memmap = np.load(path, mode)
    assert share(memmap) is memmap
    assert stored_bytes() == 0
    for view in (memmap, memmap[::-2, 5], np.asarray(memmap).T):
        length, arrived = sent(view)
        assert length < 1024
        assert arrived.flags.writeable == (mode != "r")
        assert_same(arrived, view)
        assert sent(arrived)[0] < 1024


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_tensor_over_a_read_only_file_can_be_written_where_it_arrives(path):
    holder = share(Holder(memmap=np.load(path, "r")))
    length, arrived = sent(torch.from_numpy(holder.memmap))
    assert length < 1024
    assert arrived.add_(1)[0, 0] == 1
    assert np.load(path)[0, 0] == 0


def test_private_writes_arrive(path):
    memmap = share(np.load(path, "c"))
    memmap[5, 5] = -1
    assert sent(memmap)[1][5, 5] == -1


def test_a_replaced_file_is_never_read_in_its_place(path):
    memmap = share(np.load(path, "r"))
    message = ForkingPickler.dumps(memmap)
    path.unlink()
    np.save(path, -VALUES)
    assert sent(memmap)[1][1, 1] == sent(share(memmap))[1][1, 1] == 101
    with pytest.raises(OneCopyError, match="replaced"):
        pickle.loads(message)[0]


def test_a_memmap_that_was_not_shared_travels_as_before(path):
    memmap = np.load(path, "r+")
    sent(memmap)[1][0, 0] = 9
    assert memmap[0, 0] == 0


def test_a_long_list_of_slices(path):
    rows = list(np.load(path, "r"))
    holder = share(Holder(rows=rows))
    length, arrived = sent(holder)
    assert length < 1500
    assert stored_bytes() < VALUES.nbytes / 8
    assert_same(list(arrived.rows), rows)
