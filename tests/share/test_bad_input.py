"""Bad input gives a clear error, and costs nothing."""

import os
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from helpers import record_classes as k
from helpers.memory import MIB, held
from helpers.processes import run_python
from helpers.sample_data import records
from onecopy import OneCopyError, share, unshare

SCRIPTS = Path(__file__).with_name("scripts")


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


class Edits:
    def __init__(self, victim):
        self.victim = victim

    def __reduce__(self):
        self.victim.clear()
        return int, ()


class NeedsItself:
    def __reduce__(self):
        return id, (self,)


@pytest.mark.parametrize(
    "value",
    [lambda: 1, threading.Lock(), sys.__stdout__, (i for i in ()), os],
    ids=lambda v: type(v).__name__,
)
def test_an_unstorable_value_is_named(value):
    data = {"train": records(5000), "x": np.zeros(MIB)}
    data["train"][14]["fn"] = value
    with pytest.raises(TypeError) as caught:
        share(data)
    message = str(caught.value)
    assert 'data["train"][14]["fn"]' in message
    assert type(value).__name__ in message
    assert "keep=" in message
    assert isinstance(caught.value, OneCopyError)
    assert held() == set()
    assert data["train"][14].pop("fn") is value
    assert data["train"] == records(5000)
    assert str(pickle.loads(pickle.dumps(caught.value))) == message


def test_a_holder_changes_all_or_nothing():
    good, array, bad = records(2000), np.zeros(MIB), [k.Sample(i) for i in range(2000)]
    bad[1999].parts = {"\x1b[2J": (1, lambda: 1)}
    holder = k.Holder(good=good, array=array, helper=k.Holder(bad=bad))
    with pytest.raises(OneCopyError) as caught:
        share(holder)
    assert r'dataset.helper.bad[1999].parts["\x1b[2J"][1]' in str(caught.value)
    assert holder.good is good
    assert holder.array is array
    assert holder.helper.bad is bad
    assert held() == set()


def test_other_unstorable_things_are_named():
    for data, expected in [
        ([1, [lambda: 1] * 40], r"data\[1\].*top of a module"),
        ({k.Holder(): 1}, r"data\.keys\(\).*equals only itself"),
        ([NeedsItself()], r"data\[0\].*needs the object itself"),
    ]:
        with pytest.raises(OneCopyError, match=expected):
            share(data)


@pytest.mark.parametrize("make", [lambda: [1, "a", 2, 3], lambda: {"a": 1, "b": 2, "c": 3}])
@pytest.mark.parametrize("as_record", [False, True])
def test_data_that_changes_meanwhile(make, as_record):
    victim = make()
    victim[1 if isinstance(victim, list) else "a"] = Edits(victim)
    with pytest.raises(OneCopyError, match="changed while"):
        share([victim] if as_record else victim)


WRAPS = [lambda v: [v], lambda v: (v,), lambda v: {"k": v}, lambda v: k.Point(v, 0)]


@pytest.mark.parametrize("wrap", WRAPS)
def test_nesting_up_to_the_limit_and_past_it(wrap):
    data = [nested(998, wrap)]
    outcome = []
    thread = threading.Thread(target=lambda: outcome.extend([share(data)[0], unshare(share(data))[0]]))
    thread.start()
    thread.join()
    assert [type(value) for value in outcome] == [type(data[0])] * 2
    for depth in (1001, 100_000):
        with pytest.raises(OneCopyError, match="more than 1000 levels") as caught:
            share([nested(depth, wrap)])
        assert len(str(caught.value)) < 500


def test_a_small_thread_stack_is_an_error_and_no_crash():
    assert run_python(SCRIPTS / "small_thread_stack.py").split() == ["True", "True"]


def test_depth_that_builds_up_across_records_is_refused_at_once():
    chain = [[0]]
    for _ in range(5000):
        chain.append([chain[-1]])
    with pytest.raises(OneCopyError, match="more than 1000 levels"):
        share(chain)


def test_an_interrupt_leaves_nothing():
    class Interrupts:
        def __reduce__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        share([*records(100_000), Interrupts()])
    assert held() == set()
