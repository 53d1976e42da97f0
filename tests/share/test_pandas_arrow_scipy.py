"""share() on the frames, tables and matrices of pandas, Arrow and SciPy."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from helpers.compare import assert_same
from helpers.memory import MIB, growth_in_worker, stored_bytes
from helpers.processes import sent, through_workers
from helpers.record_classes import Holder
from onecopy import share, unshare

pytestmark = pytest.mark.filterwarnings("error:share")


def frame(rows=20_000):
    numbers = np.arange(rows)
    table = pd.DataFrame(
        {
            "x": numbers / 2,
            "path": pd.Series([f"images/{i}.jpg" for i in numbers], dtype="string[pyarrow]"),
            "text": pd.Series([f"caption {i}" if i % 9 else None for i in numbers], dtype=object),
            "n": numbers,
            "kind": pd.Categorical.from_codes(numbers % 3, ["a", "b", "c"], ordered=True),
            "vector": pd.Series([np.full(i % 4, i) for i in numbers], dtype=object),
            "maybe": pd.array([None if i % 5 == 0 else i for i in numbers], "Int64"),
            "when": pd.date_range("2020", periods=rows, freq="min", tz="UTC"),
            "word": pd.Series([f"w{i}" if i % 7 else None for i in numbers], dtype="string[python]"),
            "y": numbers * 1.5,
        }
    )
    table.attrs["source"] = "test"
    return table.set_axis(numbers[::-1].copy())


class Rows:
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        return self.table.iloc[index].to_dict(), self.table["text"].iloc[index]


def cells(series):
    return [None if cell is pd.NA else cell for cell in series]


def test_a_frame_keeps_its_cells_and_dtypes():
    plain = frame()
    shared = share(plain)
    assert type(shared) is pd.DataFrame
    assert shared.attrs == plain.attrs
    assert shared.index.equals(plain.index)
    assert [name for name in plain if shared[name].dtype != plain[name].dtype] == ["text", "vector", "word"]
    for name in plain:
        assert_same(cells(shared[name]), cells(plain[name]))
    assert shared["text"].iloc[0] is shared.iloc[0]["text"] is shared.at[19_999, "text"] is None
    assert_same(shared.loc[3, "vector"], plain.loc[3, "vector"])
    pd.testing.assert_frame_equal(unshare(shared), plain)
    pd.testing.assert_frame_equal(unshare(pickle.loads(pickle.dumps(shared))), plain)
    assert plain["text"].dtype == object


@pytest.mark.parametrize(
    "operation",
    [
        lambda t: t[t["text"] == "caption 5"],
        lambda t: t[t.kind == "b"].reset_index(drop=True),
        lambda t: t.sample(50, random_state=0),
        lambda t: t.iloc[5:90:7],
        lambda t: t.dropna(subset=["text"]).sort_values("text"),
        lambda t: pd.concat([t.head(), t.tail()]),
        lambda t: t.reindex([1, -5]),
        lambda t: t.assign(text=t["text"].map(len, na_action="ignore")),
        lambda t: t.assign(text=t["text"].dropna() + "!"),
        lambda t: t.groupby("text")[["n"]].sum(),
        lambda t: t.merge(t[["n", "text"]], on="n"),
        lambda t: pd.DataFrame([row._asdict() for row in t.head(20).itertuples()]),
        lambda t: t["text"].value_counts().to_frame(),
        lambda t: pd.DataFrame(t.head(9).to_numpy()),
        lambda t: t["text"].isin(["caption 1"]).to_frame(),
        lambda t: t.explode("vector"),
        lambda t: t[t["word"] != "w1"],
        lambda t: pd.get_dummies(t[["text", "n"]].head(40)),
        lambda t: t.select_dtypes("object")[["text", "vector"]],
        lambda t: t.assign(a=t["text"].ffill(), b=t["text"].shift(2), c=t["text"].bfill()),
        lambda t: t.assign(a=t["text"].fillna("-"), b=t["text"].where(t.n > 4, "-")),
        lambda t: t[["text"]].replace("caption 1", "-"),
        lambda t: pa.Table.from_pandas(t[["text"]]).to_pandas(ignore_metadata=True),
    ],
)
def test_everyday_operations_give_the_same_cells(operation):
    plain = frame(3000)[["text", "n", "kind", "vector", "word"]]
    got, expected = operation(share(plain)), operation(plain)
    assert_same(list(got.index), list(expected.index))
    assert_same({name: cells(got[name]) for name in got}, {name: cells(expected[name]) for name in expected})


def test_a_series_and_writes():
    plain = frame()
    for name in ("text", "x", "path", "word"):
        shared = share(plain[name])
        assert type(shared) is pd.Series
        assert shared.name == name
        assert sent(shared)[0] < 2500
        pd.testing.assert_series_equal(unshare(shared), plain[name])
    shared = share(plain)
    shared.iloc[0, 0] = -1
    assert shared.iloc[0, 0] == sent(shared)[1].iloc[0, 0] == -1
    assert plain.iloc[0, 0] == 0
    edited = shared.copy()
    edited.loc[5, "text"] = "x"
    assert edited.loc[5, "text"] == "x"
    assert shared.loc[5, "text"] == plain.loc[5, "text"]
    assert "caption 1" in repr(shared[["x", "text"]])


def test_a_small_frame_is_left():
    plain = frame(20)
    assert share(plain) is plain


def test_frames_in_workers(context):
    dataset = Rows(frame(10_000))
    expected = [dataset[i] for i in range(0, 10_000, 50)]
    share(dataset)
    assert sent(dataset)[0] < 30_000  # its two one-byte columns are too small to move
    assert_same(through_workers(dataset, context, sampler=range(0, 10_000, 50)), expected)


@pytest.mark.measures
def test_reading_a_frame_does_not_grow_a_worker():
    def read(table):
        return [sum(1 for _ in table[name]) for name in ("text", "vector")], [
            len(table.iloc[i]) for i in range(300)
        ]

    plain = frame(200_000)
    assert growth_in_worker(lambda: read(plain)) > 15 * MIB
    shared = share(plain)
    assert growth_in_worker(lambda: read(shared)) < 6 * MIB


def test_an_index_of_objects_is_reported():
    plain = pd.DataFrame({"x": np.arange(100_000)}, pd.Index([f"name {i}" for i in range(100_000)], object))
    with pytest.warns(UserWarning, match=r"dataset\.table .*index of strings"):
        holder = share(Holder(table=plain))
    assert holder.table.loc["name 5", "x"] == 5


def test_arrow(context):
    table = pa.table(
        {"n": range(50_000), "tokens": [[i] * (i % 3) for i in range(50_000)], "s": ["abc", None] * 25_000}
    )
    chunked = pa.concat_tables([pa.table({"n": np.arange(i, i + 500)}) for i in range(400)])
    holder = share(Holder(table=table, column=table["tokens"], chunked=chunked))
    assert type(holder.table) is pa.Table
    assert stored_bytes() < 1.1 * (table.nbytes + chunked.nbytes)
    assert sent(holder.table)[0] < 10_000
    assert sent(holder.chunked)[0] < chunked.nbytes / 10
    with context.Pool(1) as pool:
        assert (
            pool.apply(pa.Table.to_pydict, (holder.table.slice(49_000),)) == table.slice(49_000).to_pydict()
        )
    plain = unshare(holder)
    del holder
    assert plain.table.equals(table)
    assert plain.column.equals(table["tokens"])
    assert plain.chunked.equals(chunked)
    assert sent(plain.table)[0] > table.nbytes / 2


def row_sum(matrix, row):
    return matrix.tocsr()[[row]].sum()


@pytest.mark.parametrize("cls", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.bsr_array])
def test_scipy(cls, context):
    plain = cls(sparse.random(20_000, 20_000, 0.0005, random_state=np.random.default_rng(0)))
    shared = share(plain)
    assert type(shared) is cls
    assert sent(shared)[0] < 2000
    assert (shared != plain).nnz == (unshare(shared) != plain).nnz == 0
    with context.Pool(1) as pool:
        assert pool.apply(row_sum, (shared, 7)) == row_sum(plain, 7)


class CountsPickles:
    count = 0

    def __reduce__(self):
        CountsPickles.count += 1
        return int, ()


def test_a_private_frame_is_pickled_once_and_as_usual_beside_shared_data():
    rows, table = share([1]), frame()
    table.attrs["witness"], CountsPickles.count = CountsPickles(), 0
    message = bytes(ForkingPickler.dumps(table))
    assert CountsPickles.count == 1
    assert b"onecopy" not in message
    assert len(rows) == 1


@pytest.mark.parametrize(
    "column",
    [
        lambda values: values,
        lambda values: pd.array(values, "Int64"),
        lambda values: pd.Categorical(values % 7),
        lambda values: pd.to_datetime(values, utc=True),
        lambda values: pd.array(values.astype(str), "string[pyarrow]"),
        lambda values: pd.Series(values.astype(str), dtype=object),
    ],
    ids=["numpy", "masked", "categorical", "zoned", "arrow", "objects"],
)
def test_one_shared_column_makes_a_frame_travel_whole(column):
    """As parts, so that a lost part gives a placeholder for the frame, and no error inside pandas."""
    plain = pd.DataFrame({"a": column(np.arange(200_000))})
    message = bytes(ForkingPickler.dumps(shared := share(plain)))
    assert len(message) < 4096
    assert b"adapters.pandas" in message
    pd.testing.assert_frame_equal(pickle.loads(message), shared)
