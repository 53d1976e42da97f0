"""The warning about bulky data that share() leaves private."""

import array
import warnings
from collections import deque
from types import SimpleNamespace

import numpy as np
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
    names = ["helper.corpus", "helper.queue", "numbers", "tags", "words"]
    variables = ["WithTable.table", "test_one_warning_names_all_that_is_left.<locals>.captured"]
    assert sorted(lines) == sorted([*variables, *(f"dataset.{name}" for name in names)])
    assert warning.filename == __file__
    assert "5.0 MiB" in lines["dataset.helper.corpus"]
    remedied = {path for path, line in lines.items() if "exact=True" in line}
    assert remedied == {*variables, "dataset.helper.queue", "dataset.tags", "dataset.words"}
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


class Cells:
    """Adds up its members, as AnnData does."""

    def __init__(self, counts, in_c=0):
        self.counts, self.in_c = counts, in_c

    def __sizeof__(self):
        return self.counts.nbytes + self.in_c


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exact", [False, True])
def test_a_container_that_adds_up_its_arrays_is_not_left(exact):
    holder = share(Holder(cells=Cells(np.ones(MIB))), exact=exact)
    assert not holder.cells.counts.flags.owndata
    share(holder, exact=exact)


@pytest.mark.filterwarnings("error")
def test_nor_is_one_whose_array_is_kept_or_on_a_file(tmp_path):
    on_file = Cells(np.memmap(tmp_path / "counts", np.uint8, "w+", shape=(4 * MIB,)))
    holder = share(Holder(on_file=on_file, kept=Cells(np.ones(MIB))), keep="kept.counts")
    assert holder.kept.counts.flags.owndata


def test_memory_beyond_a_containers_arrays_is_reported():
    with pytest.warns(UserWarning, match=r"dataset\.cells \(about 50\.0 MiB"):
        share(Holder(cells=Cells(np.ones(MIB), in_c=50 * MIB)))
