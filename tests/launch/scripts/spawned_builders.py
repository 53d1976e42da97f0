"""Two spawned ranks each print the id of the process that built their rows."""

import dataclasses
import os

import torch.multiprocessing as mp

import onecopy


@dataclasses.dataclass
class Row:
    builder: int


def build(names):
    return [Row(os.getpid())] * 100


def rank(number, barrier):
    rows = onecopy.once(build, {"a", "b", "c", "d"})  # each process orders this set in its own way
    assert type(rows[0]) is Row
    os.write(1, b"%d\n" % rows[0].builder)
    barrier.wait()


if __name__ == "__main__":
    mp.spawn(rank, (mp.get_context("spawn").Barrier(2),), 2)
