"""Runs one operation again and again, and signals a process at a random moment of each run.

Arguments: the operation, SIGKILL or SIGINT, the number of rounds, and a folder. SIGKILL goes to any one
process of the job. SIGINT goes to them all, as Ctrl-C does, and the job must then be able to do it again.

Random moments can all miss the operation. Extra rounds then signal the main process, earlier each time, until
one lands. The output is the count of each outcome, for the random rounds and for the extra ones.
"""

import gc
import json
import multiprocessing
import os
import random
import signal
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import onecopy
from helpers.memory import MIB, held
from helpers.sample_data import records

PATIENCE = 60
NOISE = 2 * MIB  # each operation takes several times as much
FORK = multiprocessing.get_context("fork")
ROWS = records(60_000)
EXTRA_ROUNDS = 10
is_running = FORK.RawValue("b")  # whether the job is inside the operation


def build():
    return {"rows": ROWS, "array": np.arange(MIB)}


def check(data):
    assert data["rows"][-1] == ROWS[-1]
    assert len(data["rows"]) == len(ROWS)
    assert data["array"][-1] == MIB - 1


def in_ranks(work):
    """Those that are not killed must succeed. Ctrl-C is tried on one process, which has to recover."""
    if is_for_ctrl_c:
        return work()
    ranks = [FORK.Process(target=work) for _ in range(3)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert all(rank.exitcode in (0, -signal.SIGKILL) for rank in ranks)


def share():
    data = onecopy.share(build())
    check(data)
    check(onecopy.unshare(data))


def merge_in_rank():
    exact = os.getpid() % 2 == 0
    data = onecopy.share({"own": np.full(MIB // 4, os.getpid()), **build()}, exact=exact)
    check(data)
    assert np.array_equal(data["array"], np.arange(MIB))
    assert (data["own"] == os.getpid()).all()


def merge():
    in_ranks(merge_in_rank)


def once():
    in_ranks(lambda: check(onecopy.once(lambda: {"rows": records(60_000), "array": np.arange(MIB)})))


def load():
    in_ranks(
        lambda: check({"rows": onecopy.load("rows.jsonl"), "array": onecopy.load("array.npy", dtype="f8")})
    )


def save():
    check(onecopy.load("saved.onecopy"))  # whatever became of the round before
    onecopy.save(build(), "saved.onecopy")


class Batches:
    def __len__(self):
        return 120

    def __getitem__(self, index):
        return np.full(MIB // 8, index), index


def loader():
    seen = 0
    for arrays, indices in onecopy.DataLoader(Batches(), 4, num_workers=2):
        assert indices.tolist() == [*range(seen, seen + 4)]
        assert (arrays == indices[:, None]).all()
        seen += 4
    assert seen == 120


def generate(rng):
    return [np.full(4096, rng.integers(1000)) for _ in range(20)]


def refill():
    ring = onecopy.Ring(500)
    try:
        ring.refill(generate, 500, workers=2)
    except RuntimeError as error:
        assert "worker" in str(error)
        ring.refill(generate, 100, workers=2)
    assert len(ring) == 500
    assert all(record.min() == record.max() for record in ring)


def job(operation, reports):
    os.setsid()
    try:
        is_running.value = True
        reports.send(time.monotonic())
        try:
            operation()
            outcome = "finished"
        except RuntimeError as error:
            assert operation is loader, error
            assert "DataLoader worker" in str(error), error
            outcome = "raised"
        is_running.value = False
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        outcome = "interrupted" if is_running.value else "finished"
    if outcome == "interrupted":
        operation()
    reports.send((outcome, time.monotonic()))


def members_of(session):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(is_done, complaint):
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.01)


def run(operation, number=None, delay=0.0, aims_at_main=False):
    """What became of the job, and how long it took."""
    receiver, sender = FORK.Pipe(False)
    main = FORK.Process(target=job, args=(operation, sender))
    main.start()
    sender.close()
    started = receiver.recv()
    try:
        time.sleep(delay)
        with suppress(psutil.NoSuchProcess, ProcessLookupError, IndexError):
            if number == signal.SIGKILL and aims_at_main:
                main.kill()
            elif number == signal.SIGKILL:
                chance.choice(members_of(main.pid)).kill()
            elif number == signal.SIGINT:
                os.killpg(main.pid, number)
        wait_until(lambda: not members_of(main.pid), lambda: f"these hang: {members_of(main.pid)}")
    finally:
        for process in members_of(main.pid):
            process.kill()
    main.join()
    if main.exitcode == -signal.SIGKILL == -(number or 0):
        return "killed" if is_running.value else "killed afterwards", 0
    assert main.exitcode == 0, f"the job ended with {main.exitcode}, {delay:.4f} s in"
    outcome, ended = receiver.recv()
    return outcome, ended - started


def shared_memory():
    return psutil.virtual_memory().shared


def main(name, signal_name, rounds, folder):
    global is_for_ctrl_c
    is_for_ctrl_c, operation = signal_name == "SIGINT", globals()[name]
    os.chdir(folder)
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    np.save("array.npy", np.arange(MIB))
    onecopy.save(build(), "saved.onecopy")
    if operation is loader:
        next(iter(onecopy.DataLoader([0])))
    gc.freeze()
    files, before = set(os.listdir()), shared_memory()
    duration = min(run(operation)[1] for _ in range(2))

    def outcome_at(delay, aims_at_main=False):
        outcome, _ = run(operation, getattr(signal, signal_name), delay, aims_at_main)
        wait_until(
            lambda: shared_memory() < before + NOISE, lambda: f"{shared_memory() - before} bytes are left"
        )
        return outcome

    outcomes, extra = Counter(outcome_at(chance.uniform(0, duration)) for _ in range(int(rounds))), Counter()
    for halvings in range(1, EXTRA_ROUNDS + 1):
        if {"killed", "interrupted"} & {*outcomes, *extra}:
            break
        extra[outcome_at(duration / 2**halvings, aims_at_main=True)] += 1
    assert run(operation)[0] == "finished"
    assert set(os.listdir()) == files
    assert not held()
    print(json.dumps([outcomes, extra]))


chance, is_for_ctrl_c = random.Random(0), False
if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    main(*sys.argv[1:])
