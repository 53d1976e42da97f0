"""What does `onecopy watch` cost, and how long does `audit` take on 10 million records?

The job holds 4 GiB in small pages, which is the costly kind to count, and starts 4 new workers every 10 s
that read all of it. The cost is the watcher's CPU time over a minute of that, without its own start.
"""

import subprocess
import sys
import time

import inputs
import psutil

import onecopy

JOB = """
import multiprocessing, time
import numpy as np

def work():
    data[::4096].sum()
    time.sleep(10)

data = np.frombuffer(bytearray(b"x") * (4 << 30), "u1")
print("ready", flush=True)
while True:
    workers = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for _ in range(4)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
"""
SECONDS = 60

if __name__ == "__main__":
    command = [sys.executable, "-m", "onecopy", "watch", "--json", "--", sys.executable, "-c", JOB]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as watcher:
        next(line for line in watcher.stdout if line.startswith("ready"))
        started, spent, samples = time.monotonic(), sum(watcher.cpu_times()[:2]), 0
        while time.monotonic() < started + SECONDS:
            samples += bool(watcher.stdout.readline())
        share = (sum(watcher.cpu_times()[:2]) - spent) / (time.monotonic() - started)
        watcher.send_signal(2)
        watcher.communicate()
    print(f"watch: {share:.1%} of a core, for {samples} samples")
    pairs = inputs.pairs(10)
    audit, started = onecopy.audit, time.perf_counter()
    audit(pairs)
    print(f"audit: {time.perf_counter() - started:.2f} s for {len(pairs):,} (path, label) pairs")
