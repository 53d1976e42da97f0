"""load() on a folder of shards, or of partitions."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from onecopy import load

pytestmark = pytest.mark.filterwarnings("error::onecopy.errors.ReadingWarning")

ROWS = [
    {"x": 1, "lang": "de", "year": 2020},
    {"x": 2, "lang": "en/GB", "year": 2021},
    {"x": 3, "lang": "en/GB", "year": None},
]


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def test_shards_are_joined_in_the_order_of_their_names(tmp_path):
    fill(tmp_path, {"b.jsonl": "2", "a.jsonl": "1", "c/d.jsonl": "3", "_SUCCESS": "", ".a.jsonl.crc": "x"})
    assert load(tmp_path) == [1, 2, 3]
    fill(tmp_path, {"e.jsonl": "4"})
    assert load(tmp_path) == [1, 2, 3, 4]


def test_a_folder_of_arrays(tmp_path):
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", np.full((2, 2), i))
    assert load(tmp_path)[:, 0].tolist() == [0, 0, 1, 1, 2, 2]


def test_other_files_are_not_left_out_silently(tmp_path):
    with pytest.raises(ValueError, match="holds no files"):
        load(tmp_path)
    fill(tmp_path, {"a.jsonl": "1", "README.md": "x"})
    with pytest.warns(UserWarning, match=r"README\.md .*left out"):
        assert load(tmp_path) == [1]
    fill(tmp_path, {"labels.txt": "cat"})
    with pytest.raises(ValueError, match=r"several formats.*format="):
        load(tmp_path)
    with pytest.warns(UserWarning, match=r"README\.md and 1 more .*left out"):
        assert load(tmp_path, format="jsonl") == [1]
    assert load(fill(tmp_path / "spark", {"part-0": "5", "part-1": "6"}), format="jsonl") == [5, 6]


def test_a_saved_dataset_does_not_gain_the_rows_of_its_cache(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: {"x": -1})
    with pytest.warns(UserWarning, match=r"cache-.*left out"):
        assert load(tmp_path, format="arrow") == ROWS


def test_a_folder_that_links_to_itself(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="links to a folder above"):
        load(tmp_path)


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv"])
def test_partitions_are_columns(tmp_path, format):
    table = pa.Table.from_pylist(ROWS)
    pa.dataset.write_dataset(
        table, tmp_path, format=format, partitioning=["lang", "year"], partitioning_flavor="hive"
    )
    assert load(tmp_path) == ROWS


def test_a_list_of_parquet_files_keeps_its_partitions(tmp_path):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), tmp_path, ["lang", "year"])
    assert load(sorted(tmp_path.rglob("*.parquet"))) == ROWS
    assert load(tmp_path / "lang=de") == ROWS[:1]


def test_a_plain_folder_may_lie_below_a_partition(tmp_path):
    for year in 1, 2:
        (tmp_path / f"year={year}/0").mkdir(parents=True)
        pq.write_table(pa.table({"x": [5]}), tmp_path / f"year={year}/0/a.parquet")
    assert load(tmp_path) == load(sorted(tmp_path.rglob("*.parquet"))) == pq.read_table(tmp_path).to_pylist()
    assert load(tmp_path)[1] == {"x": 5, "year": 2}


def test_one_file_gains_no_column_from_its_folder(tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    pq.write_table(pa.Table.from_pylist(ROWS), path := tmp_path / "lr=0.1/a.parquet")
    assert load(path) == ROWS


def test_partitions_that_are_codes_stay_text(tmp_path):
    fill(tmp_path, {"zip=02134/a.csv": "x\n1\n", "zip=10001/a.csv": "x\n2\n"})
    assert load(tmp_path) == [{"x": 1, "zip": "02134"}, {"x": 2, "zip": "10001"}]
    other = fill(tmp_path / "other", {"zip=10001/a.csv": "x\n2\n"})
    assert load(other, dtype={"zip": str}) == [{"x": 2, "zip": "10001"}]


def test_partitions_of_other_formats_warn(tmp_path):
    with pytest.warns(UserWarning, match=r"\['day'\]"):
        assert load(fill(tmp_path, {"day=1/a.jsonl": "{}"})) == [{}]
