"""What do all 37^3 windows of a 256^3 float32 volume cost, once a spawned process has read them?

Each job is a fresh process with one spawned child, measured from outside. The baseline sends a tiny array,
and never imports onecopy.
"""

import multiprocessing
import resource
import subprocess
import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIDE, WINDOW = 256, 37
MIB = 1 << 20


def read(windows, connection):
    # These windows cover the whole volume.
    starts = [*range(0, len(windows), WINDOW), len(windows) - 1]
    connection.send(sum(float(windows[x, y, z].sum()) for x in starts for y in starts for z in starts))
    connection.recv()


def job(kind):
    side = WINDOW if kind == "baseline" else SIDE
    windows = sliding_window_view(np.ones((side,) * 3, np.float32), (WINDOW,) * 3)
    if kind == "onecopy":
        import onecopy

        windows = onecopy.share(windows)
    resource.setrlimit(resource.RLIMIT_AS, (16 << 30,) * 2)  # fail cleanly where memory is overcommitted
    context = multiprocessing.get_context("spawn")
    mine, theirs = context.Pipe()
    child = context.Process(target=read, args=(windows, theirs))
    try:
        child.start()
    except MemoryError:
        print("MemoryError", flush=True)
        return
    assert mine.recv() == (2 if kind == "baseline" else 7) ** 3 * WINDOW**3
    print("ready", flush=True)
    sys.stdin.readline()
    mine.send(None)
    child.join()


def measure(kind):
    from onecopy._doctor.measure.job import job_memory

    command = [sys.executable, __file__, kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        state = child.stdout.readline().strip()
        result = job_memory(child.pid) if state == "ready" else state
        child.communicate("\n")
    assert child.returncode == 0
    return result


if __name__ == "__main__" and len(sys.argv) > 1:
    job(sys.argv[1])
elif __name__ == "__main__":
    baseline, volume = measure("baseline"), 4 * SIDE**3
    print(f"| windows of a {volume // MIB} MiB volume, in a spawned process | memory |\n|---|---|")
    for label in ("plain", "onecopy"):
        used = measure(label)
        text = (
            used if isinstance(used, str) else f"the volume plus {(used - baseline - volume) / MIB:.1f} MiB"
        )
        print(f"| {label} | {text} |")
