"""Ring.refill(): seeds, workers and failures."""

import random
import signal
import subprocess
import sys
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pytest

import onecopy
from helpers import refill_functions
from helpers.memory import allocated_bytes, held
from helpers.optional import optional
from helpers.processes import environment, run_python, run_script
from helpers.refill_functions import is_whole
from onecopy import Ring

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")


def _two_refills(workers, seed=5):
    ring = Ring(1000)
    for _ in range(2):
        ring.refill(refill_functions.draws, 60, workers=workers, seed=seed)
    return list(ring)


def test_a_seed_gives_the_same_for_any_workers_and_every_stream_differs(monkeypatch):
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    drawn = _two_refills(0)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert drawn == _two_refills(1) == _two_refills(3)
    drawn += _two_refills(0, (5, 0)) + _two_refills(0, None) + _two_refills(0, None)
    monkeypatch.setenv("RANK", "1")
    drawn += _two_refills(0)
    assert len(np.unique(drawn)) == 5 * 120 * 4


def test_ranks_that_share_a_ring_draw_the_same_whichever_is_first(monkeypatch):
    rings = Ring(9), Ring(9)
    for ring, order in zip(rings, ("01", "10"), strict=True):
        for rank in order:
            monkeypatch.setenv("RANK", rank)
            ring.refill(refill_functions.draws, 1, workers=0, seed=0)
    assert list(rings[0]) == rings[1][::-1]


def test_torch_is_seeded_although_generate_imports_it(tmp_path):
    source = """
        import onecopy
        from helpers import refill_functions
        ring = onecopy.Ring(1)
        ring.refill(refill_functions.draws, 1, workers=0, seed=5)
        print(ring[0])
    """
    assert run_script(tmp_path, source).strip() == str(_two_refills(0)[0])


def test_workers_have_the_default_dtype():
    ring = Ring(1)
    torch.set_default_dtype(torch.float64)
    try:
        ring.refill(refill_functions.tensor, 1)
    finally:
        torch.set_default_dtype(torch.float32)
    assert ring[0].dtype == torch.float64


@pytest.mark.parametrize("daemon", [False, True])
def test_a_forked_child_refills_after_its_parent(daemon):
    ring = Ring(9)
    ring.refill(refill_functions.who, 1)
    child = get_context("fork").Process(target=ring.refill, args=(refill_functions.who, 1), daemon=daemon)
    child.start()
    child.join()
    assert len(set(ring)) == 2


def test_calls_may_give_any_number_of_records():
    rings = Ring(10_000), Ring(10_000), Ring(50)
    for ring, workers in zip(rings, (0, 2, 2), strict=True):
        ring.refill(refill_functions.some, 0, args=(5,), workers=workers, seed=0)
        ring.refill(refill_functions.some, 500, args=(5,), workers=workers, seed=0)
    here, there, small = ([record["tag"] for record in ring] for ring in rings)
    assert len(here) > 1000
    assert here == there
    assert small == here[-50:]
    assert all(map(is_whole, rings[1]))


def test_workers_last_and_lack_the_trainers_heap(monkeypatch):
    monkeypatch.setattr(sys, "the_trainers_heap", True, raising=False)
    ring = Ring(20)
    ring.refill(refill_functions.who, 20, workers=2)
    first = set(ring)
    ring.refill(refill_functions.who, 20, workers=2)
    assert set(ring) == first
    assert len(first) == 2
    assert not any(has_heap for _, has_heap in first)


def test_a_refill_in_the_background():
    ring, gate = Ring(4), onecopy.zeros((), bool)
    ring.extend("abcd")
    snapshot, value = ring.snapshot(), ["new"]
    refill = ring.refill(refill_functions.held_back, 3, args=(gate, value), workers=2, wait=False)
    value.append("too late")
    assert not refill.wait(0.05)
    assert list(ring) == list("abcd")
    gate[()] = True
    assert refill.wait()
    assert refill.done()
    assert list(ring) == ["d", ["new"], ["new"], ["new"]]
    assert list(snapshot) == list("abcd")


def test_arguments_stay_shared():
    ring, counts = Ring(100), onecopy.zeros(1, int)
    ring.refill(refill_functions.counting, 100, args=(counts, onecopy.Locks(1)), workers=2)
    assert sorted(ring) == list(range(1, 101))
    assert counts[0] == 100


@pytest.mark.parametrize(
    ("how", "error", "words"), [("raise", KeyError, "no such shape"), ("kill", RuntimeError, "was killed")]
)
def test_a_failure_raises_and_the_ring_goes_on(how, error, words):
    ring = Ring(1000)
    with pytest.raises(error, match=words):
        ring.refill(refill_functions.failing, 200, args=(how,), workers=2, seed=1)
    with pytest.raises(error, match=words):
        ring.refill(refill_functions.failing, 200, args=(how,), workers=2, seed=1, wait=False).wait()
    ring.refill(refill_functions.failing, 200, args=(how,), workers=2, seed=1, wait=False)
    with pytest.raises(error, match=words):  # nobody waited for it, so the next refill tells
        ring.refill(refill_functions.some, 1, args=(3,))
    before = len(ring)
    ring.refill(refill_functions.some, 50, args=(3,), workers=2, seed=1)
    assert len(ring) > before
    assert all(map(is_whole, ring))


def test_mistakes_are_named():
    ring = Ring(9)
    with pytest.raises(TypeError, match="top of a module"):
        ring.refill(lambda rng: [1], 1, workers=1)
    with pytest.raises(RuntimeError, match=r"called sys\.exit"):
        ring.refill(sys.exit, 1, workers=1)
    with pytest.raises(ValueError, match=r"return \[record\]"):
        ring.refill(refill_functions.one_dict, 1, workers=1)
    for options in {"calls": -1}, {"workers": 1.5}, {"seed": "a"}, {"args": 3}:
        with pytest.raises(ValueError, match=f"{next(iter(options))}="):
            ring.refill(refill_functions.who, **{"calls": 1} | options)
    assert len(ring) == 0


def test_nothing_grows_over_100_refills():
    ring, seen = Ring(400), []
    for _ in range(100):
        ring.refill(refill_functions.blocks, 10, args=(10, 20_000), workers=2)
        seen.append((allocated_bytes(), len(held()), psutil.Process().num_fds()))
    assert max(size for size, *_ in seen) < 1.05 * ring.bytes
    assert seen[-1][1:] == seen[5][1:]


def test_workers_end_with_a_killed_owner():
    script = SCRIPTS / "endless_refill.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script], env=environment(), **pipes) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children(recursive=True)
        owner.send_signal(signal.SIGKILL)
    assert len(children) >= 3
    deadline = time.monotonic() + 10
    while any(child.is_running() and child.status() != "zombie" for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_script_without_a_main_guard_is_told():
    assert 'if __name__ == "__main__"' in run_python(SCRIPTS / "no_main_guard.py")
