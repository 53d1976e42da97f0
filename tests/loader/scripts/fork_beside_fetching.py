"""Forks while a thread fetches batches and Ctrl-C arrives, and prints the children's statuses."""

import collections
import os
import signal
import sys
import threading
import time

import onecopy
from helpers.batch_datasets import Made, filled

batches = enumerate(onecopy.DataLoader(Made(filled, 10**6), None, num_workers=1))
held, stop = collections.deque([next(batches)], 20), threading.Event()


def fetch():
    while not stop.is_set():
        held.append(next(batches))


def interrupt(number, frame):
    if frame.f_globals["__name__"].startswith("onecopy"):
        raise KeyboardInterrupt


(thread := threading.Thread(target=fetch)).start()
signal.signal(signal.SIGALRM, interrupt)
sys.unraisablehook, statuses = lambda _: None, []
for attempt in range(12):
    time.sleep(0.05)
    signal.setitimer(signal.ITIMER_REAL, 0.005 * (attempt % 2))
    if not os.fork():
        time.sleep(0.2)
        os._exit(any((batch.numpy() != number).any() for number, batch in held))
    statuses.append(os.wait()[1])
stop.set(), thread.join()
print(set(statuses))
