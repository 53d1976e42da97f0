"""Two forked ranks, which each report from another thread."""

from concurrent.futures import ThreadPoolExecutor

import torch.multiprocessing

from helpers import launched_jobs


def rank(index):
    with ThreadPoolExecutor() as threads:
        threads.submit(launched_jobs.report).result()
    launched_jobs.wait_for(2)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
