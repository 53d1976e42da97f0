"""load() on Parquet and Arrow's IPC files agrees with pyarrow's to_pylist."""

import datetime as dt
import random
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from helpers.compare import assert_same
from helpers.processes import run_script
from onecopy import OneCopyError, load, save
from onecopy._files.readers.arrow import batches

TEXTS = ["", "a", "é", "Łódź" * 9, "😀", "x" * 200, "a"]
MOMENTS = [0, -1, 951_782_400, 1_711_846_800, -2_203_891_200, 4_102_444_799]  # seconds


def _times(type, per_second, seconds=MOMENTS):
    fraction = per_second // 8 if per_second >= 1000 else 0
    ticks = [second * per_second + fraction for second in seconds]
    return pa.array(ticks, pa.int32() if type.bit_width == 32 else pa.int64()).view(type)


def _columns():
    for name in "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64":
        edges = [np.iinfo(name).min, 0, 100, np.iinfo(name).max]
        yield pa.array(edges, name)
    for name in "float16", "float32", "float64":
        yield pa.array(np.array([0.1, -0.0, np.inf, 6e-8, 640.25, np.nan], name))
    yield from (pa.array(TEXTS, type) for type in (pa.string(), pa.large_string(), pa.string_view()))
    for type in pa.binary(), pa.large_binary(), pa.binary_view():
        yield pa.array([text.encode() for text in TEXTS], type)
    yield from (pa.array([True, False, True]), pa.nulls(3), pa.array([b"ab\0", b"\xff12"], pa.binary(3)))
    for type in pa.decimal128(38, 2), pa.decimal256(50, 2):
        yield pa.array(map(Decimal, ["12.50", "-0.01", "0.00", "9" * 36 + ".99"]), type)
    days = [dt.date.min, dt.date(1900, 3, 1), dt.date(2000, 2, 29), dt.date(1969, 12, 31), dt.date.max]
    yield from (pa.array(days, pa.date32()), pa.array(days, pa.date64()))
    for power, unit in enumerate(("s", "ms", "us", "ns")):
        for zone in None, "UTC", "-03:30", "Europe/Berlin":
            yield _times(pa.timestamp(unit, zone), 1000**power)
        yield _times(pa.duration(unit), 1000**power)
        yield _times((pa.time32 if power < 2 else pa.time64)(unit), 1000**power, [0, 3723, 86399])
    yield pa.array([[("a", 1), ("a", 2)], [], [("b", None)]], pa.map_(pa.string(), pa.int8()))
    yield pa.array(TEXTS).dictionary_encode()
    yield pa.array([{}, {}], pa.struct([]))
    yield pa.UnionArray.from_sparse(pa.array([0, 1], "int8"), [pa.array([1, 2]), pa.array(["a", "b"])])
    yield pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12, dtype="f4").reshape(3, 2, 2))


def _with_gaps(column):
    """Beside itself in each kind of container, with nulls at each level."""
    with suppress(pa.ArrowNotImplementedError):
        column = pa.concat_arrays([column, pa.nulls(1, column.type), column])
    count = len(column)
    mask = pa.array([i == 1 for i in range(count)])
    offsets = [0, 2, 2, *[count] * (count - 2)]
    return pa.table(
        {
            "plain": column,
            "list": pa.ListArray.from_arrays(offsets, column, mask=mask),
            "large": pa.LargeListArray.from_arrays(offsets, column),
            "fixed": pa.FixedSizeListArray.from_arrays(pa.concat_arrays([column] * 2), 2),
            "struct": pa.StructArray.from_arrays([column], ["inner"], mask=mask),
        }
    )


def _write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


@pytest.mark.parametrize("column", list(_columns()), ids=lambda column: str(column.type))
def test_each_type_reads_as_pyarrow_gives_it(tmp_path, column):
    table = _with_gaps(column)
    _write_stream(table, tmp_path / "a.arrow")
    files = {tmp_path / "a.arrow": pa.ipc.open_stream((tmp_path / "a.arrow").read_bytes()).read_all()}
    with suppress(pa.ArrowNotImplementedError):  # Parquet lacks some types
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=3)
        files[tmp_path / "a.parquet"] = pq.read_table(tmp_path / "a.parquet")
    for path, expected in files.items():
        assert_same(list(load(path)), expected.to_pylist())
        assert repr(list(load(path, exact=True))) == repr(
            expected.to_pylist()
        )  # zones and a decimal's digits


@pytest.mark.parametrize("most_held", [1, 100_000])
def test_a_table_that_is_read_a_few_columns_at_a_time(tmp_path, monkeypatch, most_held):
    columns = {}
    for number, column in enumerate(_columns()):
        with suppress(pa.ArrowNotImplementedError):
            pq.write_table(part := _with_gaps(column), tmp_path / "part.parquet", row_group_size=3)
            for name in "plain", "list", "struct":
                columns[f"{name}.{number}"] = pa.concat_arrays(part[name].chunks * 1500)[:3000]
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2500)
    monkeypatch.setattr(batches, "_MOST_HELD", most_held)
    rows, expected = load(tmp_path / "a.parquet"), pq.read_table(tmp_path / "a.parquet")
    assert len(rows) == 3000
    assert_same(list(rows[::37]), expected.take(np.arange(0, 3000, 37)).to_pylist())


def test_ipc_files_that_are_refused(tmp_path):
    _write_stream(pa.table({"x": [1]}), tmp_path / "one")
    for cause, content in {
        "more follows": 2 * (tmp_path / "one").read_bytes(),
        "first version": b"FEA1",
    }.items():
        (tmp_path / "a.arrow").write_bytes(content)
        with pytest.raises(ValueError, match=rf"a\.arrow: .*{cause}"):
            load(tmp_path / "a.arrow")


def test_dates_of_every_kind_of_year(tmp_path):
    table = pa.table({"day": pa.array(range(-719_162, 2_932_897, 37), pa.int32()).view(pa.date32())})
    pq.write_table(table, tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet") == table.to_pylist()
    pq.write_table(pa.table({"day": pa.array([2_932_897], pa.date32())}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet: .*beyond what Python's can hold"):
        load(tmp_path / "b.parquet")


def test_many_rows_in_each_container(tmp_path):
    rows = [
        {"id": f"{i:03}", "box": [i, 0.5], "meta": {"ok": i % 2 == 0}, "day": dt.date.min}
        for i in range(50_000)
    ]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7000)
    pa.feather.write_feather(table, tmp_path / "a.feather")
    pa.feather.write_feather(table, tmp_path / "b.arrow", "uncompressed", chunksize=50_000)
    joined = load([tmp_path / name for name in ("a.parquet", "a.feather", "b.arrow")])
    assert joined == 3 * rows
    save(joined, tmp_path / "saved")
    assert load(tmp_path / "saved")[-1] == rows[-1]


def test_nanoseconds_are_kept_without_pandas(tmp_path):
    whole, fine = [10**18, None], [10**18 + 1, None]
    columns = {
        "whole": pa.array(whole, pa.timestamp("ns")),
        "fine": pa.array(fine, pa.timestamp("ns")),
        "spans": pa.array([fine, []], pa.list_(pa.duration("ns"))),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    source = """
        import sys
        sys.path.insert(0, sys.argv[2])
        sys.path = [path for path in sys.path if not path.endswith("site-packages")]
        import datetime, numpy as np, onecopy
        from helpers.compare import assert_same
        first, second = onecopy.load(sys.argv[1])
        assert_same(first["whole"], datetime.datetime(2001, 9, 9, 1, 46, 40))
        assert_same(first["fine"], np.datetime64(10**18 + 1, "ns"))
        assert_same(first["spans"], [np.timedelta64(10**18 + 1, "ns"), None])
        assert second == {"whole": None, "fine": None, "spans": []}
    """
    (tmp_path / "bare").mkdir()
    for package in Path(np.__file__).parents[1].iterdir():
        if package.name.startswith(("numpy", "pyarrow", "onecopy")):
            (tmp_path / "bare" / package.name).symlink_to(package)
    run_script(tmp_path, source, tmp_path / "a.parquet", tmp_path / "bare")


def test_files_with_other_columns_or_types_are_not_joined_silently(tmp_path):
    def written(name, **columns):
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    first = written("a.parquet", x=[1], y=["a"])
    assert load([first, written("b.parquet", y=["b"], x=pa.array([2], "int8"))])[1] == {"x": 2, "y": "b"}
    with pytest.raises(ValueError, match=r"c\.parquet: only one of it and .*a\.parquet has the column 'y'"):
        load([first, written("c.parquet", x=[1])])
    with pytest.warns(UserWarning, match=r"d\.parquet: its column 'x' is string"):
        load([first, written("d.parquet", x=["1"], y=["a"])])
    pq.write_table(pa.table([[1], [2]], ["x", "x"]), tmp_path / "e.parquet")
    with pytest.raises(ValueError, match="two columns are named 'x'"):
        load(tmp_path / "e.parquet")


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_damaged_file_is_named(tmp_path, name):
    table, chance = _with_gaps(pa.array(TEXTS)), random.Random(0)
    (pq.write_table if name == "a.parquet" else _write_stream)(table, tmp_path / name)
    whole, refused = (tmp_path / name).read_bytes(), []
    damaged = [b"", whole[:9], whole[:-99]]
    for at in chance.choices(range(len(whole)), k=150):
        damaged.append(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
    for number, content in enumerate(damaged):
        (path := tmp_path / f"{number}{name}").write_bytes(content)
        try:
            list(load(path))
        except OneCopyError as error:
            refused.append((number, path.name in str(error)))
    assert refused[:3] == [(0, True), (1, True), (2, True)]
    assert all(is_named for _, is_named in refused)
