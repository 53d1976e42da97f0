"""A job that takes each main path through the system, checks the values, and prints the back end that it got.

Usage: main_paths.py FOLDER [--torch]
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import onecopy
from helpers.memory import MIB, held, stored_bytes
from helpers.processes import sent
from helpers.sample_data import records

FORK, SPAWN = map(multiprocessing.get_context, ("fork", "spawn"))


def run_all(context, target, *args, count=1):
    processes = [context.Process(target=target, args=args) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def double(rows, array):
    array *= 2
    return rows[-1]["id"], array[700_000], onecopy.share(np.arange(3 * MIB))


def sharing():
    rows, array = onecopy.share(records(50_000)), onecopy.share(np.ones(MIB))
    assert sent(array)[0] < 1024
    array[700_000] = 5
    assert sent(array)[0] < 80_000
    for context in FORK, SPAWN:
        with context.Pool(1) as pool:
            for last, written, made in pool.starmap(double, [(rows, array)] * 2, chunksize=1):
                assert (last, written, made[-1]) == (49_999, 10, 3 * MIB - 1)
    assert array[700_000] == 5


def build():
    time.sleep(0.5)
    return [os.getpid()] * 5000


def rank(folder, builders, barrier):
    barrier.wait()
    rows, loaded = onecopy.once(build), onecopy.load(folder / "rows.jsonl")
    builders.append((rows[0], loaded._handle().origin.segment.name, loaded[-1]["id"]))
    barrier.wait()


def meeting(folder):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records(3000))))
    builders = onecopy.Ring(9)
    run_all(SPAWN, rank, folder, builders, SPAWN.Barrier(2), count=2)
    assert builders[0] == builders[1]
    assert builders[0][2] == 2999
    onecopy.save({"rows": records(3000), "x": np.arange(MIB)}, folder / "saved")
    saved = sent(onecopy.load(folder / "saved"))[1]
    assert saved["rows"] == records(3000)
    assert saved["x"][-1] == MIB - 1


def count_up(counts, locks, cache, ring):
    for number in range(100):
        with locks[1]:
            seen = int(counts[1])
            time.sleep(0)
            counts[1] = seen + 1
        cache[os.getpid(), number] = number
        ring.append(number)


def die_with(locks):
    with locks[1]:
        os.kill(os.getpid(), signal.SIGKILL)


def locking():
    counts, locks = onecopy.zeros(2, int), onecopy.Locks(2)
    cache, ring = onecopy.Cache(MIB, name=f"main paths {os.getpid()}"), onecopy.Ring(1000)
    (doomed := FORK.Process(target=die_with, args=(locks,))).start()
    doomed.join()
    run_all(FORK, count_up, counts, locks, cache, ring, count=3)
    assert counts[1] == len(cache) == 300
    assert sorted(ring) == sorted([*range(100)] * 3)


def generate(rng):
    return [rng.random(3)]


def check_later(snapshot, go):
    go.wait()
    assert [record[-1] for record in snapshot] == list(range(10))


def rolling():
    before, ring, go = stored_bytes(), onecopy.Ring(10), FORK.Event()
    ring.extend(np.full(100_000, number, np.uint8) for number in range(10))
    (reader := FORK.Process(target=check_later, args=(ring.snapshot(), go))).start()
    for number in range(1000):
        ring.append(np.full(100_000, number % 256, np.uint8))
    go.set()
    reader.join()
    assert reader.exitcode == 0
    assert [record[0] for record in ring] == list(range(222, 232))
    assert stored_bytes() - before < 5 * MIB  # the table of constants, the ring and the snapshot
    ring.refill(generate, 20, workers=1, seed=0)
    assert len({record.tobytes() for record in ring}) == 10


def orphaning():
    script = Path(__file__).with_name("orphaning.py")
    with subprocess.Popen([sys.executable, script], stdout=-1, start_new_session=True) as job:
        job.stdout.readline()
        job.kill()
        started = time.monotonic()
        job.stdout.read()
        assert time.monotonic() - started < 20
        os.killpg(job.pid, signal.SIGKILL)


def measuring():
    before = onecopy.usage().total
    array = onecopy.share(np.ones(100 * MIB, np.uint8))
    assert array.all()
    assert 80 * MIB < onecopy.usage().total - before < 130 * MIB


def loading():
    import torch

    from helpers.batch_datasets import Made, mixed

    torch.set_num_threads(1)
    kept = []
    for batch in onecopy.DataLoader(Made(mixed, 40), 1, num_workers=2):
        kept.append(batch["image"].add_(1))
    assert len(list(onecopy.DataLoader(onecopy.share(torch.ones(4, 600_000)), None, num_workers=1))) == 4
    assert [(image.min(), image.max()) for image in kept] == [(n + 1, n + 1) for n in range(40)]


if __name__ == "__main__":
    sharing()
    meeting(Path(sys.argv[1]))
    locking()
    rolling()
    orphaning()
    probe = onecopy.share([1])
    is_memfd = any("/memfd:" in entry for entry in held())
    if is_memfd:
        measuring()
    if "--torch" in sys.argv:
        loading()
    print("memfd" if is_memfd else "files")
