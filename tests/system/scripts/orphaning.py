"""Starts a worker that must end with this process, although a sibling holds its sentinel open."""

import multiprocessing
import os
import time

from onecopy._os.worker_lifetime import end_with_parent


def work():
    end_with_parent()
    os.write(1, b"watching\n")
    time.sleep(100)


def linger():
    os.close(1)
    time.sleep(30)


fork = multiprocessing.get_context("fork")
fork.Process(target=work).start()
fork.Process(target=linger).start()  # it holds the worker's sentinel open
time.sleep(100)
