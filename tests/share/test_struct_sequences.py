"""Tuples whose class is written in C, such as the result of `torch.topk`."""

import os
import time

import numpy as np
import pytest

from helpers.memory import lies_in_a_segment
from helpers.optional import optional
from helpers.processes import sent
from helpers.record_classes import Holder
from onecopy import share, unshare

torch = optional("torch")

pytestmark = pytest.mark.parametrize("exact", [False, True])


def nearest(rows=20_000):
    return torch.arange(rows * 4.0).reshape(rows, 4).topk(2)


def test_as_an_attribute(exact):
    holder = share(Holder(nearest=nearest()), exact=exact)
    assert type(holder.nearest) is torch.return_types.topk
    assert lies_in_a_segment(holder.nearest.indices)
    assert sent(holder)[1].nearest.values.equal(nearest().values)
    private = unshare(holder).nearest
    assert type(private) is torch.return_types.topk
    assert not lies_in_a_segment(private.values)
    assert private.values.equal(nearest().values)


def test_passed_by_itself(exact):
    assert lies_in_a_segment(share(nearest(), exact=exact).values)


def test_fields_that_are_not_items_survive(exact):
    odd = time.struct_time([np.ones(20_000), *range(8)], {"tm_zone": "Mars", "tm_gmtoff": 7})
    holder = Holder(odd=odd)
    del odd
    share(holder, exact=exact)
    assert lies_in_a_segment(holder.odd.tm_year)
    assert holder.odd.tm_zone == "Mars"
    assert unshare(holder).odd.tm_gmtoff == 7


@pytest.mark.filterwarnings("error")
def test_in_records(exact):
    status = os.stat(__file__)
    rows = share(
        [{"top": nearest(2), "at": time.gmtime(i), "stat": status} for i in range(1100)], exact=exact
    )
    for row in rows[5], unshare(rows)[5]:
        assert row["top"].values.equal(nearest(2).values)
        assert row["at"].tm_zone == time.gmtime(5).tm_zone
        assert row["stat"].st_mtime_ns == status.st_mtime_ns
