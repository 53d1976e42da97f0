"""The warning about bulky data that share() leaves private."""

import array
import warnings
from collections import deque
from types import SimpleNamespace

import pytest

from helpers.memory import MIB
from helpers.optional import optional
from helpers.record_classes import Holder, Tags
from helpers.sample_data import records
from onecopy import SharedList, share

torch = optional("torch")


class WithTable(Holder):
    table = [str(i) for i in range(50_000)]  # noqa: RUF012


def test_one_warning_names_all_that_is_left():
    captured = records(10_000)
    holder = WithTable(
        rows=records(2000),
        words={str(i) for i in range(100_000)},
        helper=Holder(corpus="x" * 5 * MIB, queue=deque(records(10_000))),
        tags=Tags(records(10_000)),
        numbers=array.array("d", bytes(3 * MIB)),
        lookup=lambda i: captured[i],
        kept=set(range(100_000)),
        small={1},
    )
    with pytest.warns(UserWarning) as caught:
        share(holder, keep="kept")
    (warning,) = caught
    lines = {line.split()[0]: line for line in str(warning.message).splitlines()[1:-1]}
    names = ["helper.corpus", "helper.queue", "lookup", "numbers", "table", "tags", "words"]
    assert sorted(lines) == [f"dataset.{name}" for name in names]
    assert warning.filename == __file__
    assert "5.0 MiB" in lines["dataset.helper.corpus"]
    assert "no shared set" in lines["dataset.words"]
    assert 6 < float(lines["dataset.words"].split()[2]) < 12
    assert type(holder.rows) is SharedList


def test_many_small_objects_that_cannot_be_nodes_are_reported():
    def grow(depth):
        return SimpleNamespace(children=[grow(depth - 1) for _ in range(4 * bool(depth))])

    with pytest.warns(UserWarning, match=r"dataset\.tree .*many small objects"):
        share(Holder(tree=grow(7)))


def test_no_warning_for_what_is_meant_to_stay():
    holder = Holder(rows=records(2000), cache=[None] * MIB, shared=torch.zeros(MIB).share_memory_())
    holder.lookup = lambda i: holder.rows[i]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert type(share(holder).rows) is SharedList
