"""Writers and lock holders are killed at random, while readers check everything that they see."""

import itertools
import os
import random
import time
from multiprocessing import get_context

import onecopy
from helpers.refill_functions import checked, is_whole

SECONDS = float(os.environ.get("STRESS_SECONDS", "4"))
MOST_WRITERS = 100_000


def _record(writer, number):
    return checked((writer, number), (writer * 7919 + number * 104_729) % 20_000)


def _write(writer, small, complete, cache, locks, inside, acknowledged, faults):
    for number in itertools.count():
        small.append(record := _record(writer, number))
        complete.append((writer, number))
        cache[writer, number] = checked((writer, number), number % 50)
        acknowledged[writer] = number + 1
        with locks[number % 2]:
            inside[number % 2] = writer
            is_whole(record)
            faults[0] += inside[number % 2] != writer


def _read(small, cache, acknowledged, faults, reads, stop):
    while not stop:
        for record in small[0], small[-1], *small.snapshot()[::9]:
            writer, number = record["tag"]
            faults[1] += not is_whole(record)
            if acknowledged[writer] > number:
                faults[2] += not is_whole(cache[writer, number])
            reads += 1


def test_nothing_is_torn_lost_or_stuck():
    context, rng = get_context("fork"), random.Random(0)
    small, complete, cache = onecopy.Ring(32), onecopy.Ring(10**9), onecopy.Cache(1 << 30)
    acknowledged, faults, reads, stop = (onecopy.zeros(shape, int) for shape in (MOST_WRITERS, 3, (), ()))
    shared = small, complete, cache, onecopy.Locks(2), onecopy.zeros(2, int), acknowledged, faults
    small.append(_record(0, 0))
    names = itertools.count(1)

    def started(target, *args):
        process = context.Process(target=target, args=args, daemon=True)
        process.start()
        return process

    readers = [started(_read, small, cache, acknowledged, faults, reads, stop) for _ in range(2)]
    writers = [started(_write, next(names), *shared) for _ in range(3)]
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline or acknowledged.sum() < 100 * small.capacity:
        time.sleep(rng.random() / 50)
        victim = writers.pop(rng.randrange(3))
        victim.kill()
        victim.join()
        assert victim.exitcode == -9
        writers.append(started(_write, next(names), *shared))
    stop[()] = 1
    for writer in writers:
        writer.kill()
    for process in readers + writers:
        process.join()

    assert [reader.exitcode for reader in readers] == [0, 0]
    assert reads > 100
    assert faults.tolist() == [0, 0, 0]
    expected = {(writer, number) for writer, count in enumerate(acknowledged) for number in range(count)}
    stored = list(complete)
    assert expected <= set(stored)
    assert len(stored) == len(set(stored))
    assert expected <= set(cache)
    assert len(cache) == len(list(cache))
    small.append("after")
    assert small[-1] == "after"
    assert all(map(is_whole, small[:-1]))
