"""How long does a batch take to cross from 2 workers, beside the stock loader and SPDL's?

The consumer reads every batch. Workers are persistent and warm, and the loaders take turns. Each figure is
the median of the rounds. Give words of a case's name to run only that case.
"""

import multiprocessing
import os
import statistics
import sys
import time
import warnings
from functools import partial
from importlib.util import find_spec
from operator import itemgetter

import torch
from torch.utils.data import DataLoader, TensorDataset

import onecopy

ROUNDS, SECONDS = 5, 1.0
CLASSES = DataLoader, onecopy.DataLoader


class Made(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return self.make(index)


def tensors(count, shape, index):
    return [torch.full(shape, float(index)) for _ in range(count)]


def image(images, index):
    return images[index % len(images)]


def compute():
    end = time.thread_time() + 0.020
    while time.thread_time() < end:
        pass


def computed(index):
    compute()
    return tensors(21, (512, 16), index)


def cases():
    images = torch.rand(16, 3, 224, 224)
    table = TensorDataset(*onecopy.share((torch.rand(1_000_000, 64), torch.arange(1_000_000))))
    return {
        "21 tensors of (512, 16)": (Made(partial(tensors, 21, (512, 16))), None),
        "200 tensors of (64, 4)": (Made(partial(tensors, 200, (64, 4))), None),
        "64 images of (3, 224, 224)": (Made(partial(image, images)), 64),
        "TensorDataset, batches of 256": (table, 256),
        "one tiny tensor": (Made(torch.tensor), None),
        "64 strings": (Made("sample number {}".format), 64),
    }


def read(batch):
    for part in batch if isinstance(batch, (list, tuple)) else [batch]:
        part.sum() if isinstance(part, torch.Tensor) else len(part)


def milliseconds(batches, seconds):
    time.sleep(0.2)  # for the last loader's workers to come to rest
    for _ in range(12):  # those that were prefetched while it was another's turn
        read(next(batches))
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        read(next(batches))
        count += 1
    return 1000 * elapsed / count


def endless(loader):
    while True:
        yield from loader


def compare(loaders, seconds=SECONDS):
    running = [endless(loader) for loader in loaders]
    rounds = []
    for _ in range(ROUNDS + 1):
        rounds.append([milliseconds(batches, seconds) for batches in running])
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def spdl(dataset, batch_size):
    from spdl.dataloader import get_pytorch_dataloader

    shuffle = isinstance(dataset, TensorDataset)
    collate = None if batch_size else itemgetter(0)
    return get_pytorch_dataloader(
        dataset, batch_size or 1, shuffle, num_workers=2, collate_fn=collate, multiprocessing_context="fork"
    )


def computing_alone(pool, workers):
    started = time.perf_counter()
    pool.map(compute_many, [240 // workers] * workers, 1)
    return 1000 * (time.perf_counter() - started) / (240 // workers * workers)


def compute_many(count):
    for _ in range(count):
        compute()


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    wanted = " ".join(sys.argv[1:])
    peers = ["SPDL"] if find_spec("spdl") else []
    print(
        f"| ms per batch | {' | '.join(['stock', 'onecopy', *peers])} |\n|---|---|---|{'---|' * len(peers)}"
    )
    for name, (dataset, size) in cases().items():
        if wanted in name:
            shuffle = isinstance(dataset, TensorDataset)
            loaders = [cls(dataset, size, shuffle, num_workers=2, persistent_workers=True) for cls in CLASSES]
            stock, *others = compare(loaders + [spdl(dataset, size) for _ in peers])
            del loaders
            figures = " | ".join(f"{time:.3f} ({stock / time:.1f}x)" for time in others)
            print(f"| {name} | {stock:.3f} | {figures} |", flush=True)
    if wanted in "computing":
        workers = 2 * len(os.sched_getaffinity(0))
        with multiprocessing.Pool(workers) as pool:
            running = [iter(cls(Made(computed), None, num_workers=workers)) for cls in CLASSES]
            rounds = []
            for _ in range(ROUNDS):
                times = [milliseconds(batches, 3) for batches in running]
                time.sleep(0.2)
                alone = computing_alone(pool, workers)
                rounds.append([time / alone for time in times])
        stock, ours = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"\n{workers} workers that compute, against that alone: stock {stock:.2f}x, onecopy {ours:.2f}x"
        )


if __name__ == "__main__":
    main()
