"""Ring and its snapshots, within a process and between writers."""

import copy
import os
import pickle
import threading
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onecopy
from helpers.compare import assert_same
from helpers.memory import MIB, allocated_bytes
from helpers.optional import optional
from helpers.processes import sent
from helpers.refill_functions import checked, is_whole
from helpers.sample_data import records
from onecopy import OneCopyError, Ring

torch = optional("torch")


class Sample:
    def __init__(self, number):
        self.number, self.rows = number, np.arange(number)


@given(
    st.integers(1, 9), st.lists(st.lists(st.text() | st.integers() | st.binary(), max_size=12), max_size=8)
)
def test_it_is_a_bounded_deque(capacity, additions):
    ring, model = Ring(capacity), deque(maxlen=capacity)
    for added in additions:
        ring.append(added[0]) if len(added) == 1 else ring.extend(iter(added))
        model.extend(added)
        assert len(ring) == len(model)
        assert list(ring) == list(model) == [ring[i - len(ring)] for i in range(len(ring))]
        assert ring[1::2] == list(model)[1::2]
    for index in len(ring), -len(ring) - 1, 2**70:
        with pytest.raises(IndexError):
            ring[index]


def test_records_keep_their_values_and_types():
    volume = np.arange(4000.0).reshape(40, 100)
    shared = onecopy.share(np.arange(1 << 20))
    values = [
        *records(3),
        None,
        (1, 2.0, True, 2**80, "é\ud800", b"\0", {1, 2}),
        {"a": volume[::-3, 5:9], "b": volume.T, "empty": np.empty((0, 3), ">i2"), "scalar": np.float16(2)},
        [torch.arange(6).view(2, 3).t(), torch.ones(2, dtype=torch.bfloat16)],
        np.random.default_rng(0).random(2_000_000),
        list(range(100_000)),
        {str(key): key for key in range(5000)},
        shared[5:9],
        np.array(["a", None], object),
    ]
    ring = Ring(100)
    ring.extend(values)
    assert_same(list(ring), values)
    ring.extend([Sample(3), onecopy.share(records(2000))[:3], onecopy.full(2, 7)])
    assert type(ring[-3]) is Sample
    assert ring[-3].rows.tolist() == [0, 1, 2]
    assert ring[-2] == records(3)
    assert ring[-1].tolist() == [7, 7]


def test_cycles_and_repeats_within_a_record_are_kept():
    ring, record, node = Ring(2), [np.arange(3)], Sample(1)
    record += [record, record[0]]
    node.parent = Sample(2)
    node.parent.child = node
    ring.extend([record, node])
    record, node = ring
    assert record[1] is record
    assert record[2] is record[0]
    assert node.parent.child is node


def test_a_record_is_a_copy_both_ways():
    ring, record = Ring(2), {"x": np.zeros(MIB), "live": onecopy.zeros(3)}
    ring.append(record)
    for changed in record, ring[0]:
        changed["x"] += 1
        changed["live"] += 1
    assert not ring[0]["x"].any()
    assert not ring[0]["live"].any()


def test_more_kinds_of_dict_than_the_table_of_shapes_holds():
    ring, values = Ring(20_000), [{f"key {i}": i, "other": -i} for i in range(20_000)]
    ring.extend(values)
    ring.append(Sample(2))
    assert ring[:-1] == values[1:]
    assert ring[-1].number == 2


def test_max_bytes_drops_the_oldest():
    ring, rng = Ring(1000, max_bytes=100_000), np.random.default_rng(0)
    for number in range(0, 300, 3):
        ring.extend(checked(number + i, rng.integers(30_000)) for i in range(3))
        assert 69_000 < ring.bytes <= 100_000 or number < 12
        assert [record["tag"] for record in ring] == list(range(number + 3 - len(ring), number + 3))
    with pytest.raises(ValueError, match="max_bytes=100,000"):
        ring.append(bytes(100_000))
    assert ring[-1]["tag"] == 299


def test_bad_input_is_named_and_loses_nothing():
    for capacity in 0, -1, 1.5, "9", None, True:
        with pytest.raises(ValueError, match="capacity="):
            Ring(capacity)
    ring = Ring(1e1)
    with pytest.raises(TypeError, match=r'record\["lock"\]'):
        ring.extend([1, 2, {"lock": threading.Lock()}, 3])
    with pytest.raises(TypeError, match=r"record\[0\].*on meta.*move whole batches"):
        ring.append([torch.empty(2, device="meta")])
    with pytest.raises(OneCopyError):
        ring.append(ring)
    ring.append(4)
    assert list(ring) == [1, 2, 4]


def _write(ring, writer):
    for number in range(300):
        ring.append(checked((writer, number), number))


def test_several_processes_and_threads_write_at_once(context):
    ring = Ring(2000)
    writers = [context.Process(target=_write, args=(ring, n)) for n in range(2)]
    writers += [threading.Thread(target=_write, args=(ring, n)) for n in (2, 3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert all(map(is_whole, ring))
    tags = [record["tag"] for record in ring]
    assert sorted(tags, key=lambda tag: tag[0]) == [(w, n) for w in range(4) for n in range(300)]


def test_dropped_records_give_their_memory_back():
    ring = Ring(100)
    for number in range(3000):
        ring.append(np.full(100_000, number % 256, np.uint8))
    assert allocated_bytes() < 1.05 * ring.bytes


def test_a_snapshot_stays_fixed_and_then_frees_its_records():
    ring = Ring(100)
    ring.extend(checked(number, 100_000) for number in range(150))
    snapshot = ring.snapshot()
    size, arrived = sent(snapshot)
    del snapshot
    ring.extend(checked(number, 100_000) for number in range(150, 900))
    assert size < 1024
    assert all(map(is_whole, arrived))
    assert [record["tag"] for record in arrived] == list(range(50, 150))
    assert allocated_bytes() < 2.1 * ring.bytes
    del arrived
    assert allocated_bytes() < 1.05 * ring.bytes


def test_a_snapshot_that_was_dropped_in_transit_says_so():
    from multiprocessing.reduction import ForkingPickler

    ring = Ring(4)
    ring.extend([bytes(MIB)] * 4)
    message = ForkingPickler.dumps(ring.snapshot())
    ring.extend([b"x" * MIB] * 8)
    with pytest.raises(FileNotFoundError, match="dropped before it arrived"):
        pickle.loads(message)[0]


def test_persistent_workers_see_additions_and_snapshots_do_not(context):
    ring = Ring(8)
    ring.extend(range(6))
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    live, fixed = (onecopy.DataLoader(data, 100, **options) for data in (ring, ring.snapshot()))
    assert next(iter(live)).tolist() == next(iter(fixed)).tolist() == list(range(6))
    ring.extend(range(6, 200_000))
    assert next(iter(live)).tolist() == list(range(199_992, 200_000))
    assert next(iter(fixed)).tolist() == list(range(6))


def test_checkpoints_hold_the_records_in_order(tmp_path):
    ring, values = Ring(3000, max_bytes=10 * MIB), [*records(4000), {"x": np.arange(9)}]
    ring.extend(values)
    onecopy.save(ring, tmp_path / "ring")
    onecopy.save({"epoch": 3, "ring": ring.snapshot()}, tmp_path / "state")
    for copied in (
        onecopy.load(tmp_path / "ring"),
        onecopy.load(tmp_path / "state")["ring"],
        pickle.loads(pickle.dumps(ring.snapshot())),
        twin := pickle.loads(pickle.dumps(ring)),
    ):
        assert_same(list(copied), values[-3000:])
    assert (twin.capacity, twin.max_bytes) == (3000, 10 * MIB)


def test_a_deep_copy_is_another_ring():
    ring = Ring(3)
    ring.append(1)
    twin = copy.deepcopy(ring)
    twin.append(2)
    assert (list(ring), list(twin)) == ([1], [1, 2])


def test_it_stays_live_inside_a_shared_dataset():
    holder = Sample(1)
    holder.ring, holder.table = Ring(3), records(5000)
    arrived = sent(onecopy.share(holder))[1]
    holder.ring.append(os.getpid())
    assert list(arrived.ring) == [os.getpid()]
