"""The measure behind the tests of a worker's memory: it counts what the worker does, and nothing else."""

import mmap
import os
import threading

import pytest

from helpers.memory import MIB, growth_in_worker

pytestmark = pytest.mark.measures

SIZE = 32 * MIB


def untouched():
    return mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)


def write_to(memory, step=mmap.PAGESIZE):
    for at in range(0, SIZE, step):
        memory[at] = 1
    return memory


def test_new_pages_count_whole():
    with untouched() as memory:
        assert growth_in_worker(lambda: write_to(memory)) == pytest.approx(SIZE, abs=MIB)


def test_copied_pages_count_half():
    with write_to(untouched()) as memory:
        assert growth_in_worker(lambda: write_to(memory)) == pytest.approx(SIZE / 2, abs=MIB)


def test_what_the_parent_frees_meanwhile_does_not_count():
    memory = write_to(untouched())
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()
    freeing = threading.Thread(target=lambda: (os.read(asked, 1), memory.close(), os.write(answer, b".")))
    freeing.start()
    growth = growth_in_worker(lambda: (os.write(ask, b"."), os.read(answered, 1)))
    freeing.join()
    for end in asked, ask, answered, answer:
        os.close(end)
    assert abs(growth) < MIB


@pytest.mark.skipif(not os.path.exists("/sys/kernel/mm/transparent_hugepage"), reason="no huge pages")
def test_a_write_does_not_cost_a_huge_page():
    with untouched() as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        assert growth_in_worker(lambda: write_to(memory, step=8 * MIB)) < MIB
