"""Fails each allocation of some reads and writes in turn, and prints the number of failures."""

import _testcapi
import gc
import warnings
from functools import partial
from types import SimpleNamespace

from balance import check_balance, parts_of

import onecopy
from helpers.saved_files import Link, Pair, trusted_values

warnings.simplefilter("ignore")


def failing(prepare):
    failures = since = 0
    for nth in range(100_000):
        work = prepare()  # CPython's pickle, list() and bytecode leak when they fail, and are kept out
        # Earlier results must not be collected inside work(): in 3.13, PyObject_ClearManagedDict leaks the
        # dict if an allocation fails. Collecting also empties the free lists, so more allocations can fail.
        gc.collect()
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
    lambda: partial(rows._plain, SimpleNamespace(marks_of={rows._handle().origin.nodes: {}}.get)),
    lambda: warmed(partial(ring._records._new_writer().encode, record)),
]
[prepare()() for prepare in works]
gc.freeze()  # makes those collections quick
check_balance(lambda: sum(map(failing, works)), [*parts_of(record), Link, Pair, rows, table, chain])
