"""What a program does with its data beside a loader. Nothing here knows of onecopy."""

import gc
import heapq
import io
import multiprocessing
import os
import sys
import threading
import types

import torch
from loader_basics import Rows, digest, epoch, loader_of

from helpers.memory import stored_files
from helpers.unchanged_jobs import case, is_shared, note, rows, run_cases


@case
def checkpoint():
    dataset = Rows()
    dataset.vocabulary = {row["name"]: row["id"] for row in rows()}
    epoch(loader_of(dataset))
    torch.save({"step": 1, "data": [dataset.vocabulary, dataset.rows[:3]]}, file := io.BytesIO())
    note(moved=is_shared(dataset.vocabulary))
    return digest(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


class Lazy(types.ModuleType):
    def __getattr__(self, name):
        raise ImportError("It was asked.")


@case
def beside_a_lazy_module():
    dataset, sys.modules["lazy"] = Rows(), Lazy("lazy")
    found = epoch(loader_of(dataset))
    del sys.modules["lazy"]
    note(moved=is_shared(dataset.rows))
    return found


class Mining(Rows):
    def hardest(self):
        return heapq.heappop(self.losses)


@case
def used_after_the_loader():
    dataset = Mining()
    dataset.losses, dataset.other = [number + 0.5 for number in range(100_000)], rows()
    negatives = dataset.other
    found = epoch(loader_of(dataset)), dataset.hardest(), type(negatives) is list
    note(moved=is_shared(dataset.rows))
    return found


def files():
    """By name, because a disk gives a freed inode to the next file."""
    gc.collect()
    return {os.readlink(f"/proc/self/fd/{fd}") for fd in stored_files()}


@case
def replaced():
    before, dataset = files(), Rows()
    loader = loader_of(dataset)
    found, first = [epoch(loader)], files() - before
    dataset.rows = [{**row, "id": -row["id"]} for row in rows()]
    found.append(epoch(loader))
    note(moved=is_shared(dataset.rows), first=len(first), left=len(first & files()))
    return found


def edited(share):
    before, dataset = files(), Rows()
    other = types.SimpleNamespace()
    dataset.rows = other.name = rows(40_000)
    loader = loader_of(dataset)
    found, first, held = [epoch(loader)], files() - before, dataset.rows[3]
    for index in range(int(share * 40_000)):
        dataset.rows[index]["tags"].append(index)
    found.append(epoch(loader))
    held["id"] = "held"
    note(
        moved=is_shared(dataset.rows), first=len(first), left=len(first & files()), now=len(files() - before)
    )
    return found, other.name is dataset.rows, dataset.rows[3], digest(list(dataset.rows))


@case
def all_edited():
    return edited(1)


@case
def some_edited():
    return edited(0.3)


@case
def edited_under_an_iterator():
    dataset = Rows()
    loader = loader_of(dataset)
    epoch(loader)
    append = dataset.rows.append
    for row in dataset.rows:
        row["id"] += 1
    found = epoch(loader)
    append("last")
    return found, dataset.rows[-1]


def with_thread(work):
    dataset, done = Rows(), threading.Event()
    thread = threading.Thread(target=work, args=(dataset if work is relabel else [], done), name="busy")
    thread.start()
    found = sum(batch["id"].sum().item() for batch in loader_of(dataset))
    done.set()
    thread.join()
    note(moved=is_shared(dataset.rows))
    return found, dataset


def relabel(dataset, done):
    dataset.count = 0
    while not done.wait(0.001):
        dataset.rows[dataset.count % 1000]["tags"][1] += 1
        dataset.count += 1


def tick(ticks, done):
    while not done.wait(0.001):
        ticks.append(1)


@case
def editing_thread():
    found, dataset = with_thread(relabel)
    return found, sum(row["tags"][1] - 1 for row in dataset.rows) == dataset.count


@case
def unrelated_thread():
    return with_thread(tick)[0]


@case
def progress_bar():
    from rich.console import Console
    from rich.progress import Progress

    dataset = Rows()
    with Progress(
        console=Console(file=io.StringIO(), force_terminal=True),
        refresh_per_second=500,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        bar.add_task("training", trainer=dataset)
        found = epoch(loader_of(dataset))
    note(moved=is_shared(dataset.rows))
    return found


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    run_cases()
