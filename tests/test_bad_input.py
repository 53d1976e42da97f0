"""Bad input gives a clear error, and costs nothing."""

import os
import pickle
import random
import sys
import threading

import kinds_of_record as k
import numpy as np
import pytest
from support import MIB, held, records, run_script

from onecopy import OneCopyError, share, unshare
from onecopy._codec.store import Store
from onecopy._segment.room import rooms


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
    assert 'data["train"][14]["fn"]' in message and type(value).__name__ in message and "keep=" in message
    assert isinstance(caught.value, OneCopyError) and held() == set()
    assert data["train"][14].pop("fn") is value and data["train"] == records(5000)
    assert str(pickle.loads(pickle.dumps(caught.value))) == message


def test_a_holder_changes_all_or_nothing():
    good, array, bad = records(2000), np.zeros(MIB), [k.Sample(i) for i in range(2000)]
    bad[1999].parts = {"\x1b[2J": (1, lambda: 1)}
    holder = k.Holder(good=good, array=array, helper=k.Holder(bad=bad))
    with pytest.raises(OneCopyError) as caught:
        share(holder)
    assert r'dataset.helper.bad[1999].parts["\x1b[2J"][1]' in str(caught.value)
    assert holder.good is good and holder.array is array and holder.helper.bad is bad and held() == set()


def test_other_unstorable_things_are_named():
    class Local:
        pass

    for data, expected in [
        ([1, Local()], r"data\[1\].*top of a module"),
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


def test_a_small_thread_stack_is_an_error_and_no_crash(tmp_path):
    script = """
        import threading, onecopy
        value = 1
        for _ in range(990):
            value = {"k": value}
        shared = onecopy.share([value])

        def attempt():
            for call in (lambda: onecopy.share([value]), lambda: shared[0]):
                try:
                    call()
                except RecursionError as error:
                    print("stack_size" in str(error))

        threading.stack_size(128 << 10)
        threading.Thread(target=attempt).start()
    """
    assert run_script(tmp_path, script).split() == ["True", "True"]


def test_depth_that_builds_up_across_records_is_refused_at_once():
    chain = [[0]]
    for _ in range(5000):
        chain.append([chain[-1]])
    with pytest.raises(OneCopyError, match="more than 1000 levels"):
        share(chain)


@pytest.mark.memfd
def test_more_than_free_memory_is_refused_with_both_numbers():
    count = min(rooms()).free // 2**30 + 2
    untouched = k.Holder(**{f"part{i}": np.empty(2**30, np.uint8) for i in range(count)})
    with pytest.raises(
        MemoryError, match=r"needs about [\d,.]+ [MG]iB .* only [\d,.]+ [MG]iB is free"
    ) as caught:
        share(untouched)
    assert isinstance(caught.value, OneCopyError) and held() == set()


@pytest.mark.measures
@pytest.mark.parametrize("make", ["np.ones(250 << 20, 'u1')", "[os.urandom(5000) for _ in range(50_000)]"])
@pytest.mark.memfd
def test_more_than_the_cgroup_allows_is_refused_and_not_killed(tmp_path, small_cgroup, make):
    script = f"""
        import os, sys
        with open(sys.argv[1] + "/cgroup.procs", "w") as members:
            members.write(str(os.getpid()))
        import numpy as np, onecopy
        try:
            onecopy.share({make})
        except MemoryError as error:
            print(error)
    """
    message = run_script(tmp_path, script, small_cgroup)
    assert "cgroup's limit of 400.0 MiB" in message
    assert 235 < float(message.split("needs about ")[1].split()[0]) < 255


def test_running_out_of_descriptors(tmp_path):
    script = """
        import resource, onecopy
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            [onecopy.share([1]) for _ in range(100)]
        except onecopy.OneCopyError as error:
            print(error)
    """
    assert "ulimit -n" in run_script(tmp_path, script)


def test_an_interrupt_leaves_nothing():
    class Interrupts:
        def __reduce__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        share([*records(100_000), Interrupts()])
    assert held() == set()


class TestDamagedBytes:
    @pytest.fixture
    def stored(self):
        part = [1, "é", "яя", "\U0001f600", 2**70, b"b", {1: 2.5}, {3}, [1.5], [1, 300], None]
        rows = [{"a": list(part), "b": (part, np.arange(6).reshape(2, 3).T, np.float32(1))} for _ in range(3)]
        store, position = share({"rows": rows, "n": 1, 5: list(range(70_000))})._handle()[1]
        return bytes(store.buffer), position

    def test_the_header_is_checked(self, stored):
        data, _ = stored
        for bad, expected in [
            (b"x" + data[1:], "not in"),
            (data[:8] + b"\2" + data[9:], "version 2"),
            (data[:-1], "long"),
        ]:
            with pytest.raises(OneCopyError, match=expected):
                Store(bad)

    def test_mutations_never_crash(self, stored):
        data, position = stored
        rng, refused = random.Random(0), 0
        end = data.index(b"\0\0\0\0\1\0\0\0\2\0\0\0")  # where the long list's numbers start
        for _ in range(4000):
            bad = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                bad[rng.randrange(32, end)] = rng.choice([0, 255, rng.randrange(40), rng.randrange(256)])
            try:
                (root,) = Store(bytes(bad)).roots([position])
                [list(root["rows"]), root.get(5), list(root), unshare(root["rows"])]
            except Exception as error:
                refused += isinstance(error, OneCopyError)
        assert refused > 1000
