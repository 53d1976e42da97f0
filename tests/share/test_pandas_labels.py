"""Lookups by label in a shared frame, which go through a table in shared memory."""

import pickle

import numpy as np
import pandas as pd
import pytest

from helpers.compare import assert_same
from helpers.memory import MIB, growth_in_worker
from helpers.processes import sent
from helpers.record_classes import Holder
from onecopy import audit, share, unshare

pytestmark = pytest.mark.filterwarnings("ignore:share", "ignore::FutureWarning")
both_modes = pytest.mark.parametrize("exact", [False, True])
COUNT = 10_000
SHUFFLED = np.random.default_rng(0).permutation(COUNT)
NUMBERS = {
    "shuffled": SHUFFLED,
    "sorted": np.arange(COUNT) + 10_000,
    "reversed": np.arange(COUNT)[::-1] + 10_000,
    "repeated": SHUFFLED // 2,
    "sorted and repeated": np.arange(COUNT) // 2 + 10_000,
}
LABELS = {
    "arrow": lambda numbers: pd.Index([f"é{i}" for i in numbers], "string[pyarrow]"),
    "python": lambda numbers: pd.Index([f"é{i}" for i in numbers], "string[python]"),
    "inferred": lambda numbers: pd.Index([f"é{i}" for i in numbers]),
    "objects": lambda numbers: pd.Index([f"é{i}" for i in numbers], object),
    "int64": lambda numbers: pd.Index(numbers * 3 - 500, name="id"),
    "uint16": lambda numbers: pd.Index(numbers.astype(np.uint16)),
}


def frame(index):
    return pd.DataFrame({"n": np.arange(len(index))}, index)


def outcome(function, *arguments):
    try:
        result = function(*arguments)
    except (KeyError, OverflowError, TypeError, ValueError, pd.errors.InvalidIndexError) as error:
        return type(error)
    if isinstance(result, (pd.DataFrame, pd.Series)):
        return list(result.index), str(result.index.dtype), result.to_numpy().tolist()
    return result


LOOKUPS = [
    lambda t, key: t.index.get_loc(key),
    lambda t, key: key in t.index,
    lambda t, key: t.loc[key],
    lambda t, key: t.at[key, "n"],
    lambda t, key: t["n"].get(key),
    lambda t, key: t.loc[[key, t.index[5]]],
    lambda t, key: t.reindex([key, t.index[5]]),
    lambda t, key: t.loc[key:].head(3),
    lambda t, key: t.iloc[::-2].loc[key],
    lambda t, key: t.drop(key).shape,
]


@both_modes
@pytest.mark.parametrize("order", NUMBERS)
@pytest.mark.parametrize("kind", LABELS)
def test_lookups_agree_with_pandas(kind, order, exact):
    plain = frame(LABELS[kind](NUMBERS[order]))
    shared = share(frame(LABELS[kind](NUMBERS[order])), exact=exact)
    first = plain.index.tolist()[0]
    keys = [
        first,
        plain.index[-1],
        np.array([first])[0],
        "absent",
        "\ud800",
        -1,
        1 << 70,
        10_000.0,
        True,
        None,
    ]
    assert shared.index.dtype == plain.index.dtype
    for flag in ("is_unique", "is_monotonic_increasing", "is_monotonic_decreasing", "inferred_type"):
        assert getattr(shared.index, flag) == getattr(plain.index, flag)
    for lookup in LOOKUPS:
        assert_same(
            [outcome(lookup, shared, key) for key in keys], [outcome(lookup, plain, key) for key in keys]
        )


def test_labels_with_the_same_hash_are_told_apart():
    twins = ["plumless", "buckeroo"]  # their CRC-32 is the same
    shared = share(frame(pd.Index([*twins, *map(str, range(COUNT))], "string[pyarrow]")))
    assert shared.index.is_unique
    assert [shared.at[twin, "n"] for twin in twins] == [0, 1]


@pytest.mark.parametrize("odd", [None, 5, ("a", "b")])
def test_an_index_with_other_labels_is_left_to_pandas(odd):
    shared = share(frame(pd.Index([odd, *map(str, range(COUNT))], object)))
    assert shared.index.get_loc(odd) == 0
    assert shared.index.get_loc("7") == 8


@both_modes
def test_joins_new_rows_and_copies(exact):
    plain = frame(LABELS["arrow"](SHUFFLED))
    shared = share(plain.copy(), exact=exact)
    other = frame(LABELS["arrow"](range(2 * COUNT)))
    pd.testing.assert_frame_equal(other.join(shared, rsuffix="2"), other.join(plain, rsuffix="2"))
    for each in (shared, plain):
        each.loc["é5", "n"] = -1
    for copy in (sent(shared)[1], unshare(shared), pickle.loads(pickle.dumps(shared))):
        pd.testing.assert_frame_equal(copy, plain)
    assert b"onecopy" not in pickle.dumps(shared)
    shared.loc["new"] = 7
    assert shared.at["new", "n"] == 7


@pytest.mark.guards("Probe.PANDAS_INDEX_ENGINE")
@pytest.mark.measures
@both_modes
@pytest.mark.parametrize("kind", ["arrow", "objects", "int64"])
def test_a_worker_builds_no_hash_table(kind, exact):
    def read(table):
        return (
            table.loc[keys[0]],
            table.loc[keys],
            table["n"][keys[1]],
            keys[2] in table.index,
            table.iloc[1:],
        )

    plain = frame(LABELS[kind](np.random.default_rng(0).permutation(500_000)))
    keys = pd.Index(plain.index[:20].tolist(), plain.index.dtype)
    assert growth_in_worker(lambda: read(plain)) > 10 * MIB
    shared = share(plain, exact=exact)
    assert growth_in_worker(lambda: read(shared)) < 7 * MIB


def test_audit_no_longer_expects_a_hash_table():
    holder = Holder(table=frame(LABELS["arrow"](range(200_000))))
    assert "dataset.table.index" in [each.path for each in audit(holder).findings]
    assert audit(share(holder)).findings == []
