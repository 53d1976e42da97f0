"""audit() agrees with what share() does to other libraries' objects."""

import pickle

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
from rdkit import Chem
from scipy import sparse

from helpers.memory import MIB
from helpers.record_classes import Holder
from onecopy import audit, share

SHARE = "dataset = onecopy.share(dataset)"
LABELS = 100_000


def ratings():
    return sparse.random(20_000, 100, 0.02, random_state=np.random.default_rng(0))


def labelled(labels, dtype=None):
    return pd.DataFrame(index=pd.Index(labels, dtype))


def names():
    return [f"image {number}" for number in range(LABELS)]


def molecules(**options):
    return [Chem.MolFromSmiles("CC(=O)Oc1ccccc1C(=O)O", **options) for _ in range(1100)]


MOVING = {
    "polars": lambda: pl.DataFrame({"a": np.arange(MIB), "b": np.ones(MIB)}),
    "dok": lambda: ratings().todok(),
    "unpickled dok": lambda: pickle.loads(pickle.dumps(ratings().todok())),
    "lil": lambda: ratings().tolil(),
    "molecules": molecules,
    "datasets": lambda: datasets.Dataset.from_dict({"image": [bytes(20_000)] * 400}),
    "labels": lambda: labelled(names(), "string[pyarrow]"),
}
each_that_moves = pytest.mark.parametrize("make", MOVING.values(), ids=MOVING)


def verdicts(dataset):
    return [(each.path, each.plain, each.exact) for each in audit(dataset).parts]


@each_that_moves
def test_the_fix_for_what_moves_is_share(make):
    result = audit(Holder(it=make()))
    assert {each.fix for each in result.findings} == {SHARE}
    assert [(each.plain, each.exact) for each in result.parts] == [("moves", "moves")]
    assert result.data["spawn", "shared"] < result.data["spawn", "now"] / 2


@each_that_moves
@pytest.mark.parametrize("exact", [False, True])
def test_what_has_moved_costs_nothing_more(make, exact):
    result = audit(share(Holder(it=make()), exact=exact))
    assert result.findings == []
    assert max(result.data.values()) < MIB


@pytest.mark.parametrize(
    "make", [lambda: pd.date_range("2000", periods=LABELS, freq="s"), lambda: [*names(), None]]
)
def test_an_index_that_gets_no_lookup_is_to_be_read_by_position(make):
    (fix,) = [each.fix for each in audit(Holder(it=labelled(make()))).findings if "hash table" in each.cause]
    assert ".iloc" in fix


def test_an_index_of_objects_gets_a_lookup_but_its_labels_stay():
    dataset = Holder(it=labelled(names(), object))
    assert [each.fix for each in audit(dataset).findings if "hash table" in each.cause] == [SHARE]
    with pytest.warns(UserWarning, match="index of strings"):
        share(dataset)
    assert verdicts(dataset) == [("dataset.it.index", "stays", "stays")]


def test_a_polars_column_that_stays_is_a_part_of_its_own():
    frame = pl.DataFrame(
        {"n": np.arange(MIB), "kind": pl.Series(["a", "b"] * (MIB // 2), dtype=pl.Categorical)}
    )
    assert verdicts(Holder(it=frame)) == [
        ("dataset.it", "moves", "moves"),
        ('dataset.it["kind"]', "stays", "stays"),
    ]


def test_a_lil_whose_rows_are_held_elsewhere_stays():
    matrix = ratings().tolil()
    row = matrix.rows[5]
    (part,) = audit(Holder(it=matrix)).parts
    assert (part.plain, part.exact) == ("stays", "stays")
    assert "refers to its `rows`" in part.reason
    del row


def test_molecules_without_valences_stay_under_exact():
    assert verdicts(Holder(it=molecules(sanitize=False))) == [("dataset.it", "moves", "stays")]
