"""How much memory do the cities take under exact=True: when they are only read, shuffled, or all edited?

The jobs and their baseline are those of workers.py.
"""

import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onecopy

MIB = 1 << 20
RUNS = 5


def exact(records):
    return onecopy.share(records, exact=True)


class Shuffled:
    """Each worker shuffles the records before its first read."""

    def __init__(self, records):
        self.records, self.is_shuffled = exact(records), False

    def __getitem__(self, index):
        if not self.is_shuffled:
            random.Random(0).shuffle(self.records)
            self.is_shuffled = True
        return self.records[index]


class Edited:
    """Each worker edits every record before its first read."""

    def __init__(self, records):
        self.records, self.is_edited = records, False

    def __getitem__(self, index):
        if not self.is_edited:
            edit(self.records)
            self.is_edited = True
        return self.records[index]


def edited_exactly(records):
    return Edited(exact(records))


def edit(records):
    for record in records:
        record["population"] += 1


def alone(mode):
    """Print what one process with no workers holds for the data, once it has edited every record."""
    from inputs import cities

    before = onecopy.usage().total
    records = cities()
    if mode == "exact":
        records = exact(records)
    edit(records)
    print(onecopy.usage().total - before)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(alone(sys.argv[1]))
    from onecopy._cli.demo.runner import Trial, cities_file, measure

    def median(trial):
        """What the C library keeps of a main process's heap varies by 5 MiB between runs."""
        return sorted((measure(trial) for _ in range(RUNS)), key=lambda outcome: outcome.memory)[RUNS // 2]

    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    print(
        "| 4 workers | read, MiB | shuffled, more bytes a record and worker | all edited, plain MiB | exact |"
    )
    print("|---|---|---|---|---|")
    for method in ("fork", "spawn"):
        job = Trial(str(cities_file()), start_method=method)
        read, shuffled = (
            median(replace(job, store=f"exact_memory:{store}")) for store in ("exact", "Shuffled")
        )
        plain, edited = (
            measure(replace(job, store=f"exact_memory:{store}")) for store in ("Edited", "edited_exactly")
        )
        assert plain.checksum == edited.checksum != read.checksum
        idle = replace(job, path=None, count=read.count)
        empty = min(median(replace(idle, store=store)).memory for store in (None, "onecopy:share"))
        added = (shuffled.memory - read.memory) / read.count / job.workers
        then, now = (plain.memory - empty) / MIB, (edited.memory - empty) / MIB
        cells = (
            f"{(read.memory - empty) / MIB:.0f} | {added:.1f} | {then:.0f} | {now:.0f} ({now / then:.2f}x)"
        )
        print(f"| {method} | {cells} |", flush=True)
    then, now = (
        int(subprocess.check_output([sys.executable, __file__, mode])) / MIB for mode in ("plain", "exact")
    )
    print(f"| no workers | | | {then:.0f} | {now:.0f} ({now / then:.2f}x) |")
