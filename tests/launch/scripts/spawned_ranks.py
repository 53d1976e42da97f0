"""Spawns two ranks of a job of four."""

import torch.multiprocessing

from helpers import launched_jobs


def rank(index):
    launched_jobs.report(), launched_jobs.wait_for(4)


if __name__ == "__main__":
    torch.multiprocessing.spawn(rank, nprocs=2)
