"""share() on polars' frames and series."""

import datetime
import decimal
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from helpers.memory import lies_in_a_segment, stored_bytes
from helpers.processes import run_script, sent
from helpers.record_classes import Holder
from onecopy import load, save, share, unshare, verify
from onecopy.errors import LeftPrivateWarning

pytestmark = pytest.mark.filterwarnings("error:share")
both_modes = pytest.mark.parametrize("exact", [False, True])
COUNT = 20_000


def frame():
    def column(*cells, dtype=None):
        return pl.Series(list(cells) * (COUNT // len(cells)), dtype=dtype)

    return pl.DataFrame(
        {
            "sorted": pl.Series(np.arange(COUNT)).set_sorted(),
            "": column(1.5, None, float("nan"), -0.0, dtype=pl.Float32),
            "flag": column(True, None),
            "text": column("a text too long to be inline", None, "", "é"),
            "blob": column(b"\0" * 30, None),
            "tokens": column([1, 2], None, [], [None]),
            "box": np.arange(4 * COUNT).reshape(COUNT, 4),
            "record": column({"n": 1, "words": ["x" * 20]}, None),
            "day": column(datetime.date(2020, 1, 1), None),
            "time": column(datetime.time(1, 2), None),
            "when": column(datetime.datetime(2020, 1, 1)).dt.replace_time_zone("Europe/Paris"),
            "span": column(datetime.timedelta(1), dtype=pl.Duration("ms")),
            "price": column(decimal.Decimal("1.50")),
            "nothing": column(None),
            "kind": column("a", "b", dtype=pl.Categorical),
            "level": column("low", "high", dtype=pl.Enum(["high", "unused", "low"])),
            "wide": column(1 << 100, dtype=pl.Int128),
        }
    )


@both_modes
@pytest.mark.parametrize(
    "form",
    [lambda t: t, lambda t: t[5:-7], lambda t: pl.concat([t[:999], t[999:]], rechunk=False)],
    ids=["whole", "slice", "chunks"],
)
def test_a_frame_keeps_its_values_and_types(form, exact):
    shared, plain = share(Holder(table=form(frame())), exact=exact).table, form(frame())
    assert type(shared) is pl.DataFrame
    assert shared.schema == plain.schema
    assert shared["text"].n_chunks() == plain["text"].n_chunks()
    assert shared["sorted"].flags == plain["sorted"].flags
    assert lies_in_a_segment(shared["sorted"].get_chunks()[0].to_numpy())
    assert_frame_equal(shared, plain)
    assert_frame_equal(sent(shared)[1], plain)
    assert_frame_equal(pickle.loads(pickle.dumps(shared)), plain)


def test_buffers_that_polars_frees_on_its_own_threads_are_released(tmp_path):
    """Pickling joins the chunks on the thread pool, while the caller holds the GIL."""
    script = """
        import pickle, signal, time
        import numpy as np, polars as pl
        import onecopy
        from helpers.memory import held

        signal.alarm(60)
        parts = [pl.DataFrame({"a": np.arange(50_000), "b": np.ones(50_000)}) for _ in range(2)]
        table = onecopy.share(pl.concat(parts, rechunk=False))
        print(pickle.loads(pickle.dumps(table)).height)
        del table
        while held():
            time.sleep(0.01)
    """
    assert run_script(tmp_path, script) == "100000\n"


@both_modes
def test_unshare_and_save_give_private_frames(exact, tmp_path):
    shared = share(Holder(table=frame()), exact=exact)
    private = unshare(shared).table
    assert not lies_in_a_segment(private["sorted"].to_numpy())
    assert_frame_equal(private, frame())
    save({"table": shared.table}, tmp_path / "frame.oc")
    assert_frame_equal(load(tmp_path / "frame.oc", trust=True)["table"], frame())


@both_modes
@pytest.mark.parametrize("name", ["sorted", "text", "tokens", "box", "record"])
def test_a_series_travels_as_a_handle(name, exact):
    size, arrived = sent(share(frame()[name], exact=exact))
    assert size < 8000
    assert_series_equal(arrived, frame()[name])


@both_modes
def test_edits_stay_in_the_frame_that_gets_them(exact):
    table = share(frame().select("sorted", "text"), exact=exact)
    earlier = table.clone()
    table[3, "sorted"] = -1
    table.extend(earlier[:1])
    assert sent(table)[1]["sorted"].gather([3, -1]).to_list() == [-1, 0]
    assert earlier[3, "sorted"] == 3


def test_other_references_follow_under_exact():
    table = frame()
    holder = share(Holder(table=table), exact=True)
    assert holder.table is table
    assert lies_in_a_segment(table["sorted"].to_numpy())


class Annotated(pl.DataFrame):
    def __init__(self, data, notes):
        super().__init__(data)
        self.notes = notes


@both_modes
def test_a_subclass_keeps_its_attributes(exact):
    notes = ["raw"]
    table = share(Annotated({"n": np.arange(COUNT)}, notes), exact=exact)
    assert type(table) is Annotated
    assert table.notes is notes
    assert lies_in_a_segment(table["n"].to_numpy())


@both_modes
def test_a_large_column_that_cannot_move_is_reported(exact):
    kinds = pl.Series(["a", "b"] * 200_000, dtype=pl.Categorical)
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.table .*Categorical column 'kind'.*cast it"):
        holder = share(Holder(table=pl.DataFrame({"kind": kinds, "n": np.arange(400_000)})), exact=exact)
    assert lies_in_a_segment(holder.table["n"].to_numpy())


@both_modes
def test_a_column_of_objects_keeps_them(exact):
    cells = [object() for _ in range(COUNT)]
    table = share(
        pl.DataFrame({"cell": pl.Series(cells, dtype=pl.Object), "n": np.arange(COUNT)}), exact=exact
    )
    assert table[7, "cell"] is cells[7]


@both_modes
def test_a_frame_and_the_arrow_table_under_it_are_stored_once(exact):
    table = pa.table({"n": np.arange(200_000)})
    holder = share(Holder(table=table, frame=pl.from_arrow(table)), exact=exact)
    assert stored_bytes() < 1.1 * holder.table.nbytes


class Rows:
    def __init__(self):
        self.table = frame()[:5000].drop("kind", "level", "wide")

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        return self.table[index], self.table["text"][index : index + 2]


@both_modes
def test_verify_compares_frames(exact):
    assert verify(Rows(), exact=exact, samples=5)


@pytest.mark.parametrize("exact", ["False", "True"])
def test_sharing_does_not_start_the_thread_pool(tmp_path, exact):
    """If it did, a worker that uses an expression would hang."""
    script = """
        import multiprocessing, signal, sys
        import numpy as np, polars as pl
        import onecopy

        def work():
            signal.alarm(30)
            print(table.select(pl.col("n").sort().sum()).item(), table.filter(pl.col("n") < 3).height)

        table = pl.DataFrame({"n": np.arange(100_000), "text": ["a text too long to be inline"] * 100_000})
        table = onecopy.share(table, exact=sys.argv[1] == "True")
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    assert run_script(tmp_path, script, exact) == "4999950000 3\n"


def test_frames_in_records_do_not_start_the_thread_pool(tmp_path):
    script = """
        import multiprocessing, signal
        import numpy as np, polars as pl
        import onecopy

        def work():
            signal.alarm(30)
            print(rows[5].select(pl.col("n").sort().sum()).item())

        parts = [pl.DataFrame({"n": np.arange(10) + i, "text": ["a"] * 10}) for i in range(1100)]
        rows = onecopy.share([part.vstack(part) for part in parts])
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    assert run_script(tmp_path, script) == "190\n"


@both_modes
def test_a_list_of_large_frames_has_each_of_them_shared(exact):
    holder = share(Holder(tables=[pl.DataFrame({"n": np.arange(COUNT) + i}) for i in range(50)]), exact=exact)
    assert lies_in_a_segment(holder.tables[7]["n"].to_numpy())


def test_a_child_of_a_process_with_a_running_pool_sends_and_shares_frames(tmp_path):
    script = """
        import multiprocessing, signal
        import numpy as np, polars as pl
        import onecopy

        def work(connection):
            signal.alarm(30)
            assert table.row(7) == table[7].row(0) == (table["n"][7], ["a"])
            connection.send(onecopy.share(onecopy.unshare(connection.recv())))
            connection.recv()

        part = pl.DataFrame({"n": np.arange(50_000), "words": [["a"]] * 50_000}).sort("n", descending=True)
        table = onecopy.share(pl.concat([part, part], rechunk=False))
        ours, theirs = multiprocessing.Pipe()
        worker = multiprocessing.get_context("fork").Process(target=work, args=(theirs,))
        worker.start()
        theirs.close()
        ours.send(table)
        print(ours.recv().equals(table))
        ours.send(None)
        worker.join()
    """
    assert run_script(tmp_path, script) == "True\n"
