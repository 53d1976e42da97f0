"""A ring's large record is mapped and not copied. Its reader's values stay right whatever the ring does."""

import os
import random
import threading

import numpy as np
import pytest

import onecopy
from helpers.memory import MIB, allocated_bytes, growth_from
from helpers.optional import optional
from onecopy import Ring
from onecopy._shm.pinned_mapping import is_pinned
from onecopy._thresholds import MAPPED_RECORD

torch = optional("torch")


def episode(number, steps=256):
    return {
        "id": "x" * (number % 7),
        "obs": np.full((steps, 1024), number, np.int32),
        "done": np.zeros(steps, bool),
    }


def evict(ring):
    ring.extend(episode(-1) for _ in range(3 * ring.capacity))


def full_ring():
    ring = Ring(4)
    ring.extend(map(episode, range(4)))
    return ring


@pytest.mark.measures
def test_a_step_is_read_without_its_episode():
    ring, held = Ring(2), []
    ring.append(episode(7, 3072))
    assert growth_from(lambda: held.extend(ring[0]["obs"][step] for step in range(0, 3072, 100))) < 6 * MIB


@pytest.mark.parametrize("source", [lambda ring: ring, Ring.snapshot])
def test_values_outlive_eviction_and_the_ring(source):
    ring = full_ring()
    held, twice = [record["obs"] for record in source(ring)], source(ring)[1]["obs"]
    assert all(is_pinned(each.ctypes.data) and each.ctypes.data % 64 == 0 for each in held)
    del twice
    evict(ring)
    del ring
    assert [(each.min(), each.max()) for each in held] == [(n, n) for n in range(4)]


def test_a_write_stays_in_its_own_read():
    ring = full_ring()
    first, second = ring[1]["obs"], ring[1]["obs"]
    first[:] = 9
    assert second.max() == ring[1]["obs"].max() == 1
    assert ring[0]["obs"].max() == 0
    assert first.min() == 9


@pytest.mark.memfd
@pytest.mark.measures
def test_only_what_is_held_keeps_memory():
    ring = full_ring()
    held = [record["obs"][0] for record in ring]
    evict(ring)
    all_held = allocated_bytes()
    del held[1:]
    evict(ring)
    assert all_held - allocated_bytes() == pytest.approx(3 * MIB, rel=0.1)
    held.clear()
    evict(ring)
    assert all_held - allocated_bytes() == pytest.approx(4 * MIB, rel=0.1)


@pytest.mark.parametrize("keeper", ["parent", "child"])
def test_after_a_fork_neither_process_releases_the_others_records(keeper):
    ring = full_ring()
    held, (receiver, sender) = [ring[2]["obs"]], os.pipe()
    if (pid := os.fork()) == 0:
        if keeper == "parent":
            held.clear(), ring[2]
            os._exit(0)
        os.read(receiver, 1)
        os._exit(int(not (held[0] == 2).all()))
    if keeper == "child":
        held.clear(), ring[2]
        evict(ring)
    os.write(sender, b"x")
    assert os.waitpid(pid, 0)[1] == 0
    os.close(receiver), os.close(sender)
    evict(ring)
    assert all((each == 2).all() for each in held)


def test_records_of_any_size_in_reused_blocks():
    chance, ring, held = random.Random(0), Ring(6), []
    for number in range(400):
        size = chance.choice(
            [9, 70_000, MAPPED_RECORD + chance.randrange(-160, 30), chance.randrange(900_000)]
        )
        ring.append((number, np.full(size, number % 251, np.uint8), "end"))
        held = [*chance.sample(held, min(len(held), 5)), ring[chance.randrange(len(ring))]]
        assert all((values == at % 251).all() and end == "end" for at, values, end in held)


def test_readers_beside_a_writer():
    ring = full_ring()
    stop = threading.Event()

    def write():
        for number in range(4, 300):
            ring.append(episode(number))
        stop.set()

    writer, held = threading.Thread(target=write), []
    writer.start()
    while not stop.is_set():
        held = [*held[-8:], ring[0]["obs"]]
        assert held[0].min() == held[0].max() == held[0][0, 0]
    writer.join()
    assert held[-1].min() > 200


def test_more_reads_than_a_process_may_map():
    ring = full_ring()
    held = [ring[0]["obs"][0] for _ in range(4200)]
    assert is_pinned(held[0].ctypes.data)
    assert not is_pinned(held[-1].ctypes.data)
    assert not held[-1].any()


def test_a_snapshot_that_arrives_late_is_lost_although_its_record_is_held():
    ring = Ring(1)
    ring.append(episode(1))
    handle, held = ring.snapshot()._handle(), ring[0]["obs"]
    evict(ring)
    with pytest.raises(onecopy.OneCopyError, match="dropped"):
        handle.reopen(*handle.arguments)
    assert held.all()


def test_share_copies_them():
    ring = full_ring()
    rows = onecopy.share(list(ring), exact=False)
    assert not is_pinned(rows[0]["obs"].ctypes.data)
    assert rows[3]["obs"].min() == 3


def test_tensors():
    ring = full_ring()
    ring.append({"a": 1, "obs": torch.arange(100_000.0)})
    values = ring[-1]["obs"]
    assert is_pinned(values.data_ptr())
    evict(ring)
    assert torch.equal(values.add_(1), torch.arange(1, 100_001.0))


@pytest.mark.memfd
@pytest.mark.measures
def test_a_field_keeps_only_itself():
    ring, held = Ring(2), []
    for number in range(60):
        ring.append(
            {"obs": np.ones(MIB, bool), "actions": np.full(10_000, number), "next": np.ones(MIB, bool)}
        )
        held.append(ring[-1]["actions"])
    assert allocated_bytes() < 20 * MIB
    assert [(each.min(), each.max()) for each in held] == [(n, n) for n in range(60)]


@pytest.mark.memfd
def test_forks_and_snapshots_cost_no_descriptors_and_keep_nothing():
    ring, held, counts = full_ring(), [], []
    for number in range(12):
        ring.append(episode(number))
        held.append(ring.snapshot()[-1]["obs"])
        dropped = list(ring)
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)
        del dropped
        evict(ring)
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[-1] == counts[1]
    assert allocated_bytes() < (12 + 4 + 4) * MIB
    assert [each.max() for each in held] == list(range(12))
