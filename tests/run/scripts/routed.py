"""A rank that builds its data in several ways, and writes down what it got. It knows nothing of onecopy."""

import json
import os
import random
from pathlib import Path

import builders
import torch.distributed

from helpers.unchanged_jobs import is_shared, rows


class Own:
    def __init__(self, count):
        builders.log("Own")
        self.rows = rows(count)

    @classmethod
    def named(cls, name):
        builders.log("named")
        return [name] * 3


class Derived(builders.Table):
    pass


def main():
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    random.seed(0)
    settings = {"count": 20_000}
    first, second, derived = builders.Table(settings), builders.Table(settings), Derived(settings)
    first.rows[0]["id"] = f"edited in {rank}"
    own, shuffled = Own(20_000), builders.shuffled(100)
    values = {
        "rows": [first.rows[0], second.rows[0], derived.rows[0], own.rows[5]],
        "classes": [type(first) is builders.Table, isinstance(derived, builders.Table), type(own) is Own],
        "argument": first.settings is settings,
        "same_seed": [shuffled, random.random()],
        "by_argument": Own.named(f"shard {rank}"),
        "by_rank": builders.shard(),
        "synchronised": builders.synchronised(),
        "by_variable": builders.shard_by_variable(),
    }
    random.seed(rank)
    values["other_seed"] = [builders.shuffled(50), random.random()]
    builders.configure()
    filled = [os.environ["SPLIT"]]
    builders.fill(filled)
    try:
        builders.fail()
    except KeyError as error:
        values["filled_and_failed"] = [filled, repr(error)]
    report = {"rank": rank, "values": values, "moved": is_shared(first.rows) and is_shared(own.rows)}
    (Path(os.environ["REPORTS"]) / f"{rank}.json").write_text(json.dumps(report))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
