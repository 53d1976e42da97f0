"""zeros() and full() give arrays that every process can write."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import onecopy
from helpers.memory import MIB, allocated_bytes
from helpers.optional import optional
from helpers.processes import run_python, sent
from helpers.sample_data import records
from onecopy import Locks, full, zeros

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")


class Holder:
    def __init__(self):
        self.rows, self.epoch = records(5000), zeros((), torch.int64)
        self.seen, self.locks = zeros((300_000, 2), "i4")[:, 1], Locks(9)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with self.locks[index]:
            self.seen[index] += 1
        return int(self.epoch)


def test_shapes_and_dtypes():
    for shape in (), 3, (2, 0), [2, 3], torch.Size([4]), np.int64(2), np.array([2, 3]):
        for dtype in float, "u1", bool, "i4,f2":
            assert type(array := zeros(shape, dtype)) is np.ndarray
            assert np.array_equal(array, np.zeros(shape, dtype))
            assert array.dtype == dtype
    for dtype in torch.float32, torch.bfloat16, torch.bool, torch.complex64:
        assert torch.equal(full((2, 3), 1, dtype), torch.ones(2, 3, dtype=dtype))
    assert full((2, 2), [1, 2]).tolist() == [[1, 2], [1, 2]]
    assert full((), 0.5).dtype == float
    for shape, dtype in (-1, int), (1.5, int), (3, object), (3, "nonsense"), ((2**40, 2**40), int):
        with pytest.raises(onecopy.OneCopyError):
            zeros(shape, dtype)
    with pytest.raises(MemoryError):
        zeros(2**50, "u1")


def _fill(views):
    for number, view in enumerate(views, 1):
        view[...] = number


def test_every_process_writes_through_any_view(context):
    array, tensor = zeros((4, 4), int), zeros((4, 4), torch.float16)
    views = (
        array[0],
        array[:0:-1, ::3].T,
        torch.from_numpy(array)[1:, 1],
        tensor[1:].t()[0],
        tensor.numpy()[0],
    )
    child = context.Process(target=_fill, args=(views[:2],))
    child.start()
    child.join()
    assert array.tolist() == [[1] * 4] + [[2, 0, 0, 2]] * 3
    with context.Pool(1) as pool:
        pool.apply(_fill, (views,))
    assert array.tolist() == [[1] * 4] + [[2, 3, 0, 2]] * 3
    assert tensor.tolist() == [[5] * 4] + [[4, 0, 0, 0]] * 3


def test_workers_of_a_shared_dataset_see_the_epoch_and_count(context):
    dataset = onecopy.share(Holder())
    loader = torch.utils.data.DataLoader(
        dataset, 4, num_workers=1, persistent_workers=True, multiprocessing_context=context
    )
    for epoch in range(3):
        dataset.epoch.fill_(epoch)
        assert [batch.tolist() for batch in loader] == [[epoch] * 4]
    assert dataset.seen[:5].tolist() == [3, 3, 3, 3, 0]


def test_they_stay_live_in_a_result_of_once():
    assert run_python(SCRIPTS / "writable_in_once.py").strip() == "[2, 0] [1, 1] [1, 2]"


def test_memory_is_taken_at_once():
    array = zeros(40 * MIB, "u1")
    assert allocated_bytes() >= array.nbytes


@pytest.mark.guards("Patch.TORCH_SHARE_MEMORY")
def test_share_memory_changes_nothing():
    tensor = zeros(9, torch.int64)
    address, twin = tensor.data_ptr(), sent(tensor)[1]
    assert tensor.share_memory_().data_ptr() == address
    assert tensor.is_shared()
    twin[2:].share_memory_().add_(1)
    assert tensor.sum() == 7
    assert not (plain := torch.ones(2)).is_shared()
    assert plain.share_memory_().is_shared()


def test_copies_and_checkpoints_hold_values(tmp_path):
    array = full(MIB, 1)
    onecopy.save({"array": array}, tmp_path / "state")
    copies = (
        pickle.loads(pickle.dumps(array)),
        copy.deepcopy(array),
        onecopy.load(tmp_path / "state")["array"],
    )
    array += 1
    assert all(twin.sum() == MIB for twin in copies)


def test_a_batch_of_live_rows_does_not_change_afterwards():
    array = zeros((2, MIB), torch.int32)
    batches = list(onecopy.DataLoader(array, None, num_workers=1))
    array += 1
    assert not any(batch.any() for batch in batches)
