"""audit() says what share() does or did with each large part, also with those outside the dataset."""

import multiprocessing
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from torch.utils.data import ConcatDataset, DataLoader, Dataset

from helpers.memory import MIB
from helpers.processes import run_script
from helpers.sample_data import records
from onecopy import SharedList, audit, share

TABLE = []


class Holder(Dataset):
    def __init__(self, **parts):
        vars(self).update(parts)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index


class Reader(Holder):
    def __getitem__(self, index):
        return len(TABLE[index])


def collate(batch):
    return len(TABLE)


@pytest.fixture
def table():
    globals()["TABLE"] = records(20_000)
    yield f"{__name__}.TABLE"
    globals()["TABLE"] = []


def verdicts(dataset):
    return {each.path: (each.plain, each.exact) for each in audit(dataset).parts}


def mixed():
    return Holder(
        rows=records(20_000),
        array=np.ones(MIB),
        objects=np.array([f"{number:40}" for number in range(50_000)], object),
        words={f"word {number}" for number in range(50_000)},
        text="x" * 2 * MIB,
        cache=[None] * MIB,
        small=[1, 2],
    )


@pytest.mark.parametrize("exact", [False, True])
def test_the_listing_says_what_share_then_does(exact):
    dataset = mixed()
    said = {each.path: each.exact if exact else each.plain for each in audit(dataset).parts}
    before = {name: id(value) for name, value in vars(dataset).items() if name != "small"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        share(dataset, exact=exact)
    has_moved = {f"dataset.{name}": id(getattr(dataset, name)) != key for name, key in before.items()}
    assert said == {path: "moves" if moved else "stays" for path, moved in has_moved.items()}
    after = verdicts(dataset)
    assert {path: after[path] == ("shared", "shared") for path in has_moved} == has_moved


def test_each_part_has_its_size_and_reason(monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    result = audit(mixed())
    parts = {each.path: each for each in result.parts}
    assert [each.bytes for each in result.parts] == sorted(
        (each.bytes for each in result.parts), reverse=True
    )
    assert parts["dataset.array"].bytes == pytest.approx(8 * MIB, rel=0.01)
    assert "cache" in parts["dataset.cache"].reason
    assert "single string" in parts["dataset.text"].reason
    assert parts["dataset.text"].reason in str(result)
    assert pickle.loads(pickle.dumps(result)).parts == result.parts


def test_what_has_moved_has_its_size_in_shared_memory(tmp_path):
    frames = np.memmap(tmp_path / "frames", np.uint8, "w+", shape=(3 * MIB,))
    dataset = Holder(
        a=[f"{i:100}" for i in range(20_000)], b=[f"{i:100}" for i in range(60_000)], frames=frames
    )
    dataset.frame = pd.DataFrame({"x": np.ones(MIB)})
    sizes = {each.path: each.bytes / MIB for each in audit(share(dataset)).parts if each.plain == "shared"}
    expected = {"dataset.a": 2.1, "dataset.b": 6.3, "dataset.frames": 3, "dataset.frame": 8}
    assert sizes == pytest.approx(expected, rel=0.1)


def test_tiny_datasets_are_one_part():
    dataset = ConcatDataset([Holder(names=[f"{at} {i}" for i in range(5)]) for at in range(5000)])
    assert verdicts(dataset) == {"dataset.datasets": ("stays", "moves")}
    assert audit(dataset).findings[0].fix == "dataset = onecopy.share(dataset, exact=True)"


def test_a_global(table):
    result = audit(Reader())
    assert [each.path for each in result.findings] == [table]
    assert "exact=True" in result.findings[0].fix
    assert verdicts(Reader()) == {table: ("stays", "moves")}
    assert result.data["fork", "shared"] > 2 * result.data["fork", "exact"]
    assert result.data["spawn", "exact"] > 0.8 * result.data["spawn", "now"]
    assert type(TABLE) is list


def test_a_global_that_has_moved_is_still_multiplied_by_spawn(table):
    dataset = share(Reader(), exact=True)
    assert type(TABLE) is SharedList
    assert audit(DataLoader(dataset, num_workers=2, multiprocessing_context="fork")).findings == []
    (finding,) = audit(DataLoader(dataset, num_workers=2, multiprocessing_context="spawn")).findings
    assert finding.path == table
    assert "attribute" in finding.fix
    globals()["TABLE"] = [[]] * 8
    assert audit(dataset).findings == []


def test_so_is_a_frame(table):
    globals()["TABLE"] = pd.DataFrame({"x": np.ones(MIB)})
    (finding,) = audit(share(Reader(), exact=True), workers=2).findings
    assert finding.path == table
    assert finding.bytes == pytest.approx(16 * MIB, rel=0.05)


def test_a_global_that_a_loaders_function_reads_counts_once(table):
    options = {"num_workers": 2, "collate_fn": collate, "multiprocessing_context": "fork"}
    assert [each.path for each in audit(DataLoader(Reader(), **options)).findings] == [table]
    (finding,) = audit(DataLoader(Holder(), **options)).findings
    assert finding.fix == "onecopy.share(loader.collate_fn, exact=True)"


def test_a_closure():
    def make(rows, volume):
        return Holder(get=lambda index: (rows[index], volume[index]))

    dataset = make(records(20_000), np.ones(MIB))
    found = {path.rpartition(".")[2]: verdict for path, verdict in verdicts(dataset).items()}
    assert found == {"rows": ("stays", "moves"), "volume": ("stays", "moves")}


MAKERS = {
    "Value": lambda context: context.Value("i"),
    "Lock": lambda context: context.Lock(),
    "Queue": lambda context: context.Queue(),
    "Event": lambda context: context.Event(),
    "in a record": lambda context: [{"lock": None}] * 2000 + [{"lock": context.RLock()}],
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(
    ("made_in", "started_by", "paths"),
    [("fork", "forkserver", ["dataset.it"]), ("spawn", "forkserver", []), ("fork", "fork", [])],
)
def test_a_multiprocessing_object_of_another_context(kind, made_in, started_by, paths):
    dataset = Holder(it=MAKERS[kind](multiprocessing.get_context(made_in)))
    findings = audit(DataLoader(dataset, num_workers=1, multiprocessing_context=started_by)).findings
    assert [each.path for each in findings if "fork context" in each.cause] == paths


@pytest.mark.measures
@pytest.mark.parametrize("member", ["row['name']", "(row['name'], 1)"])
def test_the_projection_holds_where_a_set_stays_behind(tmp_path, member):
    script = f"""
        import gc, multiprocessing, types, warnings, onecopy
        from helpers.memory import private_bytes, stored_bytes
        onecopy.audit([1]), onecopy.share([1])
        before = private_bytes()
        data = types.SimpleNamespace(rows=[], seen=set())
        for number in range(200_000):
            data.rows.append(row := {{"name": f"picture {{number}}", "tags": [f"#{{number}}", number / 7]}})
            if number % 4 == 0:
                data.seen.add({member})
        context = multiprocessing.get_context("fork")
        projected = onecopy.audit(data, workers=2).data["fork", "shared"]
        warnings.simplefilter("ignore")
        onecopy.share(data)
        gc.collect(), gc.freeze()
        barrier = context.Barrier(3)
        def work():
            sum({member} in data.seen for row in data.rows)
            barrier.wait(), barrier.wait()
        workers = [context.Process(target=work) for _ in range(2)]
        [worker.start() for worker in workers], barrier.wait()
        used = private_bytes() + sum(private_bytes(worker.pid) for worker in workers)
        barrier.wait()
        print(projected / (used - before + stored_bytes()))
    """
    assert float(run_script(tmp_path, script)) == pytest.approx(1, abs=0.25)
