"""Locks exclude threads and processes, and end with their holder."""

import os
import signal
import threading
import time
from multiprocessing import get_context

import pytest

from onecopy import Locks, zeros


def _count(counts, locks):
    for step in range(400):
        with locks[-1 - step % 2 * 4_999_999]:
            seen = counts[step % 2]
            time.sleep(0)
            counts[step % 2] = seen + 1


def test_locks_exclude_threads_and_processes(context):
    shared = zeros(2, int), Locks(5_000_000)
    workers = [kind(target=_count, args=shared) for kind in (context.Process,) * 2 + (threading.Thread,) * 2]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert shared[0].tolist() == [800, 800]


def _hold_and_fork(locks, connection):
    with locks[3]:
        if child := os.fork():
            connection.send(child)
        time.sleep(100)
        os._exit(0)


def test_a_lock_ends_with_its_holder_though_the_holders_child_lives():
    locks, (ours, theirs) = Locks(9), get_context("fork").Pipe()
    holder = get_context("fork").Process(target=_hold_and_fork, args=(locks, theirs))
    holder.start()
    grandchild, order = ours.recv(), []
    try:
        with locks[2], locks[2], locks[4]:
            threading.Timer(0.2, lambda: (order.append("killed"), holder.kill())).start()
            with locks[3]:
                order.append("taken")
    finally:
        os.kill(grandchild, signal.SIGKILL)
        holder.join()
    assert order == ["killed", "taken"]
    with pytest.raises(IndexError):
        locks[9]
