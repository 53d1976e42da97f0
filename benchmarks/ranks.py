"""What do 4 DDP ranks with 2 workers each need for 200,000 x 5,200 float16, loaded as float32?

The usual script holds the array in every rank, and converts beside the original. It is measured on a quarter
of the rows, where it fits in memory. Epochs are timed in one job, in turn on the shared tensor and on a
private copy, which only 2 ranks can afford.
"""

import json
import os
import statistics
import sys
import tempfile
import time

import numpy as np
import peaks

ROWS, COLUMNS, MIB = 200_000, 5_200, 1 << 20


def rank(way, path):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    def loader_of(data, lasts=False):
        dataset = TensorDataset(data)
        sampler = DistributedSampler(dataset)
        return DataLoader(dataset, 64, sampler=sampler, num_workers=2, persistent_workers=lasts)

    def epoch(loader):
        dist.barrier()
        started = time.perf_counter()
        total = sum(batch[:, -1].double().sum() for (batch,) in loader)
        dist.all_reduce(total)
        return time.perf_counter() - started, total.item()

    dist.init_process_group("gloo")
    if way == "empty":  # the same batches, from one row
        data = torch.zeros(COLUMNS).expand(len(np.load(path, "r")), -1)
    elif way == "usual":
        data = torch.Tensor(np.load(path))
    else:
        import onecopy

        data = onecopy.load(path, dtype=torch.float32)
    if way == "timed":
        private = data.clone()
        loaders = [loader_of(tensor, lasts) for lasts in (False, True) for tensor in (private, data)]
        times = [[epoch(loader)[0] for loader in loaders] for _ in range(5)]
        report = [statistics.median(column) for column in zip(*times, strict=True)]
    else:
        report = epoch(loader_of(data))[1]
    if dist.get_rank() == 0:
        print(json.dumps(report))
    dist.destroy_process_group()


def job(way, path, ranks=4, interval=0.2):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    return peaks.run([*torchrun, f"--nproc-per-node={ranks}", __file__, way, path], interval)


def write(path, rows):
    array = np.lib.format.open_memmap(path, "w+", np.float16, (rows, COLUMNS))
    block = np.random.default_rng(0).integers(0, 100, (1000, COLUMNS)).astype(np.float16)
    for start in range(0, rows, len(block)):
        array[start : start + len(block)] = block
    return block[:, -1].sum(dtype=float) * rows / len(block)


def main():
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", PYTHONWARNINGS="ignore")
    print("| rows | way | array, MiB | peak above the empty job, MiB | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/features.npy"
        for rows, ways in (ROWS // 4, ["usual", "onecopy"]), (ROWS, ["onecopy"]):
            expected, size = write(path, rows), 4 * rows * COLUMNS
            empty, _ = job("empty", path)
            for way in ways:
                peak, total = job(way, path)
                assert total == expected
                print(
                    f"| {rows:,} | {way} | {size / MIB:,.0f} | {(peak - empty) / MIB:,.0f} | "
                    f"{(peak - empty) / size:.2f} |"
                )
        times = job("timed", path, ranks=2, interval=None)[1]
    print("\n| an epoch, s | private | shared |\n|---|---|---|")
    for name, (private, shared) in ("new workers", times[:2]), ("persistent workers", times[2:]):
        print(f"| {name} | {private:.2f} | {shared:.2f} ({shared / private:.2f}x) |")


if __name__ == "__main__":
    rank(*sys.argv[1:]) if sys.argv[1:] else main()
