"""Runs itself as a job that holds 256 MiB, kills that, and waits for the memory to come back."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def shared_mib():
    return int(Path("/proc/meminfo").read_text().split("Shmem:")[1].split()[0]) >> 10


def hold(array):
    print("holding", flush=True)
    time.sleep(100)


if __name__ == "__main__" and len(sys.argv) > 2:
    import onecopy

    array = onecopy.share(np.ones(2**25))
    multiprocessing.get_context(sys.argv[1]).Process(target=hold, args=(array,)).start()
elif __name__ == "__main__":
    before, files = shared_mib(), os.listdir("/dev/shm")
    command = [sys.executable, *sys.argv, "job"]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    job.stdout.readline()
    assert shared_mib() > before + 200
    assert os.listdir("/dev/shm") == files
    os.killpg(job.pid, signal.SIGKILL)
    deadline = time.time() + 20
    while shared_mib() > before + 50:
        assert time.time() < deadline
        time.sleep(0.05)
    print("freed")
