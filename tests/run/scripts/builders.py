"""What routed.py calls. Each call leaves a line in calls.txt."""

import os
import random

import torch.distributed

from helpers.unchanged_jobs import rows


def log(name):
    with open("calls.txt", "a") as file:
        print(name, file=file)


class Table:
    def __init__(self, settings):
        log(type(self).__name__)
        self.settings, self.rows = settings, rows(settings["count"])


def shuffled(count):
    log(f"shuffled{count}")
    return random.sample(range(count), count)


def shard():
    return list(range(10))[torch.distributed.get_rank() :: 2]


def shard_by_variable():
    return list(range(10))[int(os.environ["RANK"]) :: 2]


def synchronised():
    log("synchronised")
    torch.distributed.barrier()


def configure():
    os.environ["SPLIT"] = "train"


def fill(target):
    target.append("filled")


def fail():
    raise KeyError("no such split")
