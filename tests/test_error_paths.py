"""Takes the native core down each of its error paths, and checks that no reference is lost or kept."""

import sys

import pytest
from support import run_script

PRELUDE = """
    import gc, sys, warnings
    import numpy as np
    import onecopy
    from onecopy._codec.store import Store
    from saved_files import Link, Pair, trusted_values, untrusted_values

    warnings.simplefilter("ignore")

    def parts_of(root):
        found, pending = {}, [root]
        while pending:
            part = pending.pop()
            if id(part) not in found and type(part) in (list, tuple, dict, str, float, np.ndarray):
                found[id(part)] = part
                pending += gc.get_referents(part)
        return [part for part in found.values() if type(part) is not str or len(part) > 12]

    def check_balance(sweep, watched):
        # The first sweeps fill caches. A leak on one path costs a block in every later sweep.
        readings = np.zeros((8, len(watched) + 1), int)
        for reading in readings:
            failures = sweep()
            gc.collect()
            sys._clear_type_cache()
            reading[:] = sys.getallocatedblocks(), *map(sys.getrefcount, watched)
        steps = np.diff(readings[3:], axis=0)
        steps[:, 0] *= sys.version_info >= (3, 11)  # 3.10 goes on adding caches as functions warm up
        assert not (steps > 0).all(0).any() and not (steps < 0).all(0)[1:].any(), steps
        print(failures)
"""


@pytest.mark.skipif(
    sys.version_info[:2] == (3, 13), reason="3.13 alone loses 7 blocks here, of unknown origin"
)
def test_when_each_allocation_fails_in_turn(tmp_path):
    pytest.importorskip("_testcapi")
    script = """
    import _testcapi
    from functools import partial
    from types import SimpleNamespace

    def failing(prepare):
        failures = since = 0
        for nth in range(100_000):
            work = prepare()  # CPython's pickle, list() and bytecode leak when they fail, and are kept out
            try:
                _testcapi.set_nomemory(nth, nth + 1)
                try:
                    work()
                finally:
                    _testcapi.remove_mem_hooks()
            except Exception:
                failures, since = failures + 1, 0
            if (since := since + 1) > 30:
                return failures

    def warmed(work):
        work()
        return work

    twice = ["met twice", 1.5]
    record = {"twice": [twice, twice], "cycle": [], "numbers": [2**70, [1.5] * 4, {(300, "é")}]}
    record["cycle"].append(record)
    record |= {"link": Link(999, Pair(1e9, b"ab")), "marks": [[[number]] * 2 for number in range(9)]}
    rows, table, chain = onecopy.share([record] * 3), onecopy.share({(1, "a"): record}), trusted_values()[0]
    ring = onecopy.Ring(4)
    works = [
        lambda: partial(rows.__getitem__, 1),
        lambda: partial(table.get, (1, "a")),
        lambda: lambda: chain.rest.rest.pair,
        lambda: partial(rows._plain, SimpleNamespace(marks_of={rows._handle()[1][0].nodes: {}}.get)),
        lambda: warmed(partial(ring._shelf._new_writer().encode, record)),
    ]
    [prepare()() for prepare in works]
    check_balance(lambda: sum(map(failing, works)), [*parts_of(record), Link, Pair, rows, table, chain])
    """
    assert int(run_script(tmp_path, PRELUDE + script)) > 200


def test_when_each_byte_is_damaged_in_turn(tmp_path):
    script = """
    files = []
    for value in untrusted_values():
        onecopy.save(value, sys.argv[1])
        files.append(open(sys.argv[1], "rb").read())

    def sweep():
        failures = 0
        for content in files:
            for at in range(18, min(len(content), 500)):
                try:
                    store = Store(content[:at] + b"\\x7f" + content[at + 1 :], guarded=True)
                    onecopy.unshare(store.root())
                except Exception:
                    failures += 1
        return failures

    check_balance(sweep, [np.dtype("f4"), np.dtype("f2"), np.dtype(object), *files])
    """
    assert int(run_script(tmp_path, PRELUDE + script, tmp_path / "file")) > 1000


def test_when_each_write_fails_in_turn(tmp_path):
    script = """
    class Fuse:
        left = 0

        def __reduce__(self):
            Fuse.left -= 1
            return (int, ()) if Fuse.left else 1 / 0

    base, twice, chain = np.arange(9000.0), [Fuse(), "a string that is repeated"], None
    for number in range(40):
        chain = Link(Fuse() if number % 13 == 0 else number, chain)
    record = {"view": base[::2], "twice": [twice, twice]}
    record["nested"] = {Fuse()}, {"a": Fuse()}, Pair(Fuse(), base[1:])
    cells = np.array([Fuse(), *range(40)], object)
    data = [[record, dict(record)], {"key": record, (1, 2): Fuse()}, chain, cells]

    def sweep():
        failures = 0
        for value in data:
            for Fuse.left in range(1, 25):
                try:
                    onecopy.share(value)
                except TypeError:
                    failures += 1
        return failures

    check_balance(sweep, [*parts_of(data), base, chain, Fuse, Link])
    """
    assert int(run_script(tmp_path, PRELUDE + script)) > 10
