"""The planner's result, which share() and audit() both read."""

import numpy as np

import onecopy
from helpers.memory import held, lies_in_a_segment
from helpers.sample_data import records
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.planner import make_plan
from onecopy._share.storage_rules import SharingRules


class Dataset:
    def __init__(self):
        self.rows, self.labels, self.cache = records(30_000), np.arange(1e6), records(2000)
        self.ids, self.mean = {str(number) for number in range(300)}, np.ones(3)


def names(visits):
    return [visit.text("dataset") for visit in visits]


def test_a_plan_changes_nothing_and_says_what_share_then_does():
    dataset, before = Dataset(), held()
    attributes = dict(vars(dataset))
    plan = make_plan(dataset, Keep("cache"), SharingRules())
    assert names(plan.moves) == ["dataset.rows", "dataset.labels"]
    assert names(plan.left) == ["dataset.ids"]
    assert list(plan.kept) == [id(dataset.cache)]
    assert held() <= before
    assert all(vars(dataset)[name] is value for name, value in attributes.items())

    onecopy.share(dataset, keep="cache")
    swapped = [name for name, value in attributes.items() if vars(dataset)[name] is not value]
    assert swapped == [
        "rows",
        "labels",
    ]
    assert lies_in_a_segment(dataset.labels)
