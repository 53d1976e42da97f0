"""An Arrow table's original is freed, although its small buffers are slices of the large ones' allocation."""

import gc

import datasets
import pandas as pd
import pyarrow as pa
import pytest

from helpers.memory import stored_bytes
from helpers.processes import sent
from helpers.record_classes import Holder
from onecopy import share, unshare

pytestmark = pytest.mark.filterwarnings("error:share")
both_modes = pytest.mark.parametrize("exact", [False, True])
COUNT = 1200


def source():
    images = [bytes([i % 256]) * 5000 for i in range(COUNT)]
    return pa.table({"step": range(COUNT), "image": images, "none": pa.array([""] * COUNT)})


def written(folder, rows_per_batch):
    table, path = source(), str(folder / "table.arrow")
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=rows_per_batch)
    return path


def read(path):
    with pa.input_stream(path) as file:
        return pa.ipc.open_stream(file).read_all()


def held_by_arrow():
    gc.collect()
    return pa.total_allocated_bytes()


@both_modes
@pytest.mark.parametrize("rows_per_batch", [1, 100, COUNT])
@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table["step"],
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["table", "small column", "pandas"],
)
def test_nothing_of_the_original_is_held(form, rows_per_batch, exact, tmp_path):
    path, before = written(tmp_path, rows_per_batch), held_by_arrow()
    holder = share(Holder(data=form(read(path))), exact=exact)
    assert held_by_arrow() - before < 50_000
    assert holder.data.equals(form(source()))


@both_modes
def test_small_buffers_stay_aligned(exact):
    chunks = [pa.table({"flag": [True] * 3, "text": ["abc"] * 3, "x": [1.5] * 3}) for _ in range(2000)]
    table = share(pa.concat_tables(chunks), exact=exact)
    assert {chunk.buffers()[1].address % 8 for chunk in table["x"].chunks} == {0}


@pytest.mark.guards("Probe.DATASETS_BATCHES")
@both_modes
@pytest.mark.parametrize("rows_per_batch", [1, 100])
def test_a_dataset_that_is_kept_in_memory_moves_whole(rows_per_batch, exact, tmp_path):
    path, before = written(tmp_path, rows_per_batch), held_by_arrow()
    rows = share(datasets.Dataset.from_file(path, in_memory=True), exact=exact)
    assert held_by_arrow() - before < 50_000
    assert stored_bytes() < 1.2 * source().nbytes
    assert rows[[7, -1]] == source().take([7, COUNT - 1]).to_pydict()
    assert sent(rows)[1][7] == rows[7]
    assert unshare(rows)[7] == rows[7]


@both_modes
def test_joined_and_shuffled_datasets_move(exact, tmp_path):
    def joined():
        parts = [datasets.Dataset.from_file(path, in_memory=True) for _ in range(2)]
        return datasets.concatenate_datasets(parts).shuffle(seed=0, keep_in_memory=True)

    path, before = written(tmp_path, 100), held_by_arrow()
    rows = share(joined(), exact=exact)
    assert held_by_arrow() - before < 50_000
    assert rows[:50] == joined()[:50]


@both_modes
def test_a_dataset_on_a_file_is_not_copied(exact, tmp_path):
    rows = share(datasets.Dataset.from_file(written(tmp_path, 1)), exact=exact)
    assert stored_bytes() < 100_000
    assert rows[7]["step"] == 7
