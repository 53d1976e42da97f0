"""Real consumers give the plain object's result for a shared one, or raise. None differs silently."""

import ast
import json
import sys
from types import SimpleNamespace

import pytest
from consumer_table import CONSUMERS, INPUTS, Pinnable

import onecopy
from helpers.compare import assert_same

# The cases that raise in both modes, and those that raise only when collections are read-only.
RAISES = {
    "marshal: rows",
    "% with a tuple: fixed",
    "unbound list method: numbers",
    "unbound dict method: table",
    "heapq.heapify: numbers",
    "heapq.heappush: ascending",
    "pa.array of one: numbers",
    "pa.array of one: table",
    "pa.table: columns",
    "pa.table: long_columns",
}
RAISES_IF_READ_ONLY = {"bisect.insort: ascending", "random.shuffle: rows", "np.random.shuffle: rows"}
# Without exact=True a collection prints as a short summary, which names its type.
SUMMARISED = {"str: numbers", "str: table", "pprint: numbers", "pprint: table"}
# These ask for `type(x)`, and so give the same values in another layout or built-in type.
BY_TYPE = {
    "pprint: numbers": ast.literal_eval,
    "pprint: table": lambda text: sorted(ast.literal_eval(text).items()),
    "type(x)(x): ordered": dict,
    "dataclasses.asdict: fixed": json.dumps,
    "dataclasses.asdict: ordered": json.dumps,
}

# Where these libraries keep the collection that moves.
INNER = {
    "zarr_group": lambda group: group.store.root["frames"],
    "supervisions": lambda segments: segments.data,
}
CASES = {
    f"{name}: {kind}": (kind, call) for name, (kinds, call) in CONSUMERS.items() for kind in kinds.split()
}


def _plain(value):
    """`value` with a plain collection for each shared one, and with tables as what they hold."""
    if isinstance(value, dict):
        return value.__class__, [(key, _plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return value.__class__, list(map(_plain, value))
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        return type(value), value.shape, str(value.dtypes), value.to_csv()
    return Pinnable if isinstance(value, Pinnable) else value


def _collection(kind, value):
    return INNER[kind](value) if kind in INNER else value


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "fresh"])
@pytest.mark.parametrize("case", CASES)
def test_a_consumer_agrees_or_raises(case, exact):
    kind, consume = CASES[case]
    plain = INPUTS[kind]()
    expected = consume(plain)
    shared = onecopy.share(SimpleNamespace(value=INPUTS[kind]()), exact=exact).value
    assert type(_collection(kind, shared)) in (onecopy.SharedList, onecopy.SharedDict)

    if case in RAISES or (case in RAISES_IF_READ_ONLY and not exact):
        with pytest.raises(Exception):  # noqa: B017
            consume(shared)
        return
    if case in SUMMARISED and not exact:
        assert consume(shared).startswith(type(shared).__name__)
        return
    values_of = BY_TYPE.get(case, _plain)
    assert_same(values_of(consume(shared)), values_of(expected))
    assert_same(_plain(_collection(kind, shared)), _plain(_collection(kind, plain)), "the input afterwards")


def test_every_listed_case_exists():
    assert CASES.keys() >= RAISES | RAISES_IF_READ_ONLY | SUMMARISED | BY_TYPE.keys()
