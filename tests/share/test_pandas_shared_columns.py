"""What pandas derives from a column of the dtype `shared[object]`: strings, masks, joined frames, indexes."""

import numpy as np
import pandas as pd
import pytest

from onecopy import load, save, share, unshare

pytestmark = pytest.mark.filterwarnings("error:share", "ignore::FutureWarning", "ignore::DeprecationWarning")
COUNT = 2000


def frame():
    def column(cells, dtype=object):
        return pd.Series([cells(i) for i in range(COUNT)], dtype=dtype)

    return pd.DataFrame(
        {
            "text": column(lambda i: f"Image {i}" if i % 9 else None),
            "word": column(lambda i: f"w {i}" if i % 7 else None, "string[python]"),
            "name": column(lambda i: f"name {i}"),
            "tags": column(lambda i: ["a"] * (i % 3)),
            "flag": column(lambda i: i % 3 == 0),
            "maybe": column(lambda i: [True, False, None][i % 3]),
            "vector": column(lambda i: np.full(2, i)),
            "n": np.arange(COUNT),
        }
    )


def assert_equal(got, expected):
    check = pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal
    check(got, expected)


@pytest.mark.parametrize("cell", [True, 1, 2.5, 1j, "a", pd.Timestamp("2020-01-01"), pd.Timedelta(1)])
def test_a_new_row_keeps_the_types_of_its_cells(cell):
    shared, plain = share(frame()[["flag", "name", "n"]]), frame()[["flag", "name", "n"]]
    for each in (shared, plain):
        each.loc[COUNT] = [cell, "new", 1]
    assert repr(shared.at[COUNT, "flag"]) == repr(plain.at[COUNT, "flag"])


@pytest.mark.guards("Patch.PANDAS_STR")
@pytest.mark.parametrize("name", ["text", "word"])
@pytest.mark.parametrize(
    "operation",
    [
        lambda column: column.str.lower(),
        lambda column: column.str.len(),
        lambda column: column.str[:3],
        lambda column: column.str.contains("1", na=False),
        lambda column: column.str.split(" ", expand=True),
        lambda column: column.str.extract(r"(\d+)"),
        lambda column: column.str.cat(column, sep="-"),
        lambda column: column.iloc[5:50].str.replace(" ", "_"),
        lambda column: pd.Series(pd.Index(column).str.len()),
    ],
)
def test_string_methods_give_what_they_did(operation, name):
    assert_equal(operation(share(frame())[name]), operation(frame()[name]))


def test_string_methods_refuse_what_they_did():
    with pytest.raises(AttributeError, match="string values"):
        share(frame())["flag"].str.lower()


@pytest.mark.parametrize(
    "operation",
    [
        lambda t: t[t["flag"]],
        lambda t: t.loc[t["flag"], "text"],
        lambda t: t["n"][t["flag"]],
        lambda t: t[t["flag"] & (t["n"] > 50)],
        lambda t: t[(t["n"] > 50) | t["flag"]],
        lambda t: t[t["maybe"].fillna(False)],
        lambda t: t[t["text"].str.endswith("7", na=False)],
        lambda t: t[t["tags"].str.len() > 1],
        lambda t: t.iloc[:0][t["flag"].iloc[:0]].shape[0] + t["n"],
        lambda t: t["n"].where(t["flag"]),
        lambda t: t["n"].where(t["maybe"].fillna(True), -1),
        lambda t: t.query("flag"),
        lambda t: ~t["flag"],
    ],
)
def test_masks_select_what_they_did(operation):
    assert_equal(unshare(operation(share(frame()))), operation(frame()))


def test_a_column_with_missing_cells_is_no_mask():
    table = share(frame())
    with pytest.raises(KeyError):
        table[table["maybe"]]


DERIVED = [
    lambda t: pd.concat([t, t]),
    lambda t: pd.concat([t, frame()], ignore_index=True),
    lambda t: pd.concat([frame(), t.head()]),
    lambda t: pd.concat([t, t[["n"]]]),
    lambda t: pd.concat([t, t], axis=1),
    lambda t: pd.concat([t, t], keys=["a", "b"]),
    lambda t: pd.concat([t["word"], t["word"]]),
    lambda t: pd.concat([t["word"], t["text"]]),
    lambda t: pd.concat([t, t]).set_index("word"),
    lambda t: t.set_index("word"),
    lambda t: t.set_index(["word", "n"]),
    lambda t: t.groupby("word")["n"].sum(),
    lambda t: t.head(5).pivot(index="n", columns="word", values="flag"),
    lambda t: t["word"].astype("category"),
]


@pytest.mark.parametrize("derive", DERIVED)
def test_unshare_restores_the_dtypes(derive):
    assert_equal(unshare(derive(share(frame()))), derive(frame()))


@pytest.mark.parametrize("derive", DERIVED)
def test_save_writes_the_original_dtypes(derive, tmp_path):
    save({"table": derive(share(frame()))}, tmp_path / "table.oc")
    assert b"onecopy.types" not in (tmp_path / "table.oc").read_bytes()
    assert_equal(load(tmp_path / "table.oc", trust=True)["table"], derive(frame()))


def test_unshare_restores_a_bare_array():
    pd.testing.assert_extension_array_equal(unshare(share(frame())["word"].array), frame()["word"].array)
