"""audit() names what a dataset will cost in workers, and changes nothing."""

import os
import pickle
import random
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset

from helpers.memory import MIB, held
from helpers.sample_data import records
from onecopy import OneCopyError, audit, share, upgrade, zeros


class Holder(Dataset):
    def __init__(self, **parts):
        vars(self).update(parts)

    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        self.reads = getattr(self, "reads", 0) + 1
        return torch.rand(1 << 14)


class Node:
    def __init__(self, parent, depth):
        self.parent, self.value = parent, random.random()
        self.children = [Node(self, depth - 1) for _ in range(4 if depth else 0)]


def causes(dataset, **options):
    return [(each.path, each.cause) for each in audit(dataset, **options).findings]


def strings(count=100_000):
    return [f"name {number}" for number in range(count)]


@pytest.mark.parametrize(
    ("make", "path", "cause"),
    [
        (lambda: {"train": records(20_000)}, '["train"]', "Python objects"),
        (lambda: Node(None, 7), "", "Python objects"),
        (lambda: set(strings()), "", "Python objects"),
        (lambda: np.array(strings(), object), "", "An object column of 100,0"),
        (
            lambda: pd.DataFrame({"a": pd.Series(strings(), dtype=object), "b": True}),
            '["a"]',
            "object column",
        ),
        (lambda: pd.DataFrame(index=np.arange(0, 60_000, 2)[::-1]), ".index", "hash table"),
        (lambda: sliding_window_view(np.ones(10_000, "f4"), 1000), "", "pickle expands to 34.3 MiB"),
        (lambda: np.ones(MIB), "", "Arrays of 8.0 MiB, of which each spawned worker"),
        (lambda: pa.table({"a": np.ones(MIB)}), "", "Arrays of 8.0 MiB"),
        (lambda: [torch.ones(2) for _ in range(300)], "[*]", "300 tensors, each of which needs a descriptor"),
        (lambda: lambda sample: sample, "", "because of a lambda"),
        (threading.Lock, "", "Spawn cannot pickle"),
        (lambda: torch.ones(2, requires_grad=True) * 2, "", "gradient function"),
        (lambda: pd.DataFrame(np.ones((3000, 768), "f4")).add_prefix("e"), "", "Arrays of 8.8 MiB"),
        (np.random.default_rng, "", "draws the same numbers"),
        (random.Random, "", "draws the same numbers"),
        (torch.Generator, "", "draws the same numbers"),
    ],
    ids=range(17),
)
def test_each_cause_is_named_at_its_attribute(make, path, cause):
    ((found_path, found_cause),) = causes(Holder(inner=Holder(it=make()), size=3, name="x"))
    assert found_path == f"dataset.inner.it{path}"
    assert cause in found_cause


def test_what_is_shared_or_small_is_not_reported():
    frame = pd.DataFrame({"a": pd.Series(strings(), dtype=object), "b": 1.5, "c": strings()})
    parts = {"rows": records(20_000), "array": np.ones(MIB), "tensor": torch.ones(MIB), "tree": Node(None, 7)}
    dataset = Holder(**parts, frame=frame, table=pa.table({"a": np.ones(MIB)}), counts=zeros(MIB, int), n=[1])
    assert len(causes(dataset, ranks=2)) >= 7
    assert causes(share(dataset), ranks=2) == []
    assert "nothing large" in str(audit(dataset))


def test_run_is_advised_only_where_it_could_help(monkeypatch):
    dataset = Holder(rows=strings(300_000))
    assert "onecopy run" in str(audit(dataset))
    assert "onecopy run" not in str(audit(dataset, workers=0))
    monkeypatch.setenv("ONECOPY_RUN", "on")
    assert "onecopy run" not in str(audit(dataset))


def test_findings_are_largest_first_and_scale_with_the_job():
    dataset = Holder(few=strings(30_000), many=strings(300_000), array=np.ones(MIB))
    result = audit(dataset, workers=2, ranks=3)
    assert [each.path for each in result.findings] == ["dataset.many", "dataset.array", "dataset.few"]
    assert result.findings[1].bytes == 8 * 8 * MIB
    assert result.findings[1].fix == "dataset = onecopy.share(dataset)"
    assert result.data["spawn", "now"] > result.data["fork", "now"] > 4 * result.data["fork", "shared"]
    assert causes(dataset, workers=0) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: records(100_000),
        lambda: {name: (name, len(name) * 1000) for name in strings(300_000)},
        lambda: Node(None, 8),
        lambda: records(1000) * 500,
        lambda: [[str(number)] * (number // 1000) for number in range(100_000)],
    ],
    ids=["records", "keys that are values too", "tree", "repeats", "sorted by size"],
)
def test_sampled_sizes_agree_with_the_allocator(make):
    tracemalloc.start()
    dataset = Holder(data=make())
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert audit(dataset, workers=0).data["fork", "now"] == pytest.approx(allocated, rel=0.2)


def test_many_datasets_are_one_finding():
    datasets = ConcatDataset([Holder(names=strings(2000)) for _ in range(50)])
    assert [path for path, _ in causes(datasets)] == ["dataset.datasets[*].names"]


def test_a_loader_gives_its_settings_batches_and_indices():
    loader = DataLoader(Holder(array=np.ones(MIB)), 16, shuffle=True, num_workers=3, prefetch_factor=4)
    findings = {each.path: each.bytes for each in audit(loader).findings}
    assert findings["loader.prefetch_factor"] == pytest.approx(13 * MIB, rel=0.01)
    assert findings["loader.sampler"] == 48 * 200_000
    assert "loader.sampler" not in [each.path for each in audit(upgrade(loader)).findings]
    loader = DataLoader(loader.dataset, num_workers=2, multiprocessing_context="spawn")
    assert [(each.path, each.bytes) for each in audit(loader).findings] == [("dataset.array", 16 * MIB)]


def test_a_dict_of_parts_and_a_loaders_functions():
    assert [path for path, _ in causes({"frame": pd.DataFrame(np.ones((MIB, 2)))})] == ['dataset["frame"]']
    loader = DataLoader([1], num_workers=1, collate_fn=lambda batch: batch, multiprocessing_context="spawn")
    assert causes(loader) == [("loader.collate_fn", "Spawn cannot pickle it, because of a lambda.")]


def test_it_reads_nothing_from_a_pipe():
    class Piped(Holder):
        def __getitem__(self, index):
            return os.read(self.fd, 1)

    reading, writing = os.pipe()
    os.write(writing, b"abc")
    audit(DataLoader(Piped(fd=reading)))
    assert os.read(reading, 9) == b"abc"
    os.close(reading), os.close(writing)


@pytest.mark.parametrize("given", [None, "data.json", Holder])
def test_what_is_no_dataset(given):
    with pytest.raises(OneCopyError, match="a dataset or a loader"):
        audit(given)


def test_it_changes_nothing(tmp_path):
    class Stream(IterableDataset):
        def __iter__(self):
            (tmp_path / "read").touch()
            yield 1

    frame = pd.DataFrame({"a": 1}, pd.Index(strings(), dtype=object))
    dataset = Holder(rows=records(5000), tree=Node(None, 5), rng=np.random.default_rng(0), frame=frame)
    dataset.tensor = torch.ones(MIB)

    def state():
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        sizes = frame.index.memory_usage(), sys.getsizeof(dataset.rows[0]["path"])
        return (
            generators,
            sizes,
            held(),
            dataset.tensor.is_shared(),
            pickle.dumps(dataset.rng),
            [*vars(dataset)],
        )

    before = state()
    audit(DataLoader(dataset, 4, shuffle=True, num_workers=2))
    assert state() == before
    assert "Batches are not counted" in str(audit(DataLoader(Stream())))
    assert not (tmp_path / "read").exists()


def test_odd_objects_do_no_harm():
    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError(name)

        __sizeof__ = __getstate__ = __len__ = __eq__ = __repr__ = lambda *_: 1 / 0

    deep = cycle = []
    for _ in range(200_000):
        deep = [deep]
    cycle.append(deep)
    with pytest.warns(UserWarning, match="nested more than 1,000 levels"):
        share(Holder(deep=deep))
    dataset = Holder(a=Hostile(), b=[Hostile() for _ in range(2000)], deep=deep)
    assert causes(dataset)[0][0].startswith("dataset.deep")
    assert causes(3) == causes([]) == []


def test_names_stay_text_in_a_terminal_and_a_notebook(monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    result = audit(Holder(parts={"[red]<script>\x1b[2J": strings()}))
    assert r'dataset.parts["[red]<script>\x1b[2J"]' in str(result)
    assert "whole job shared" in str(result)
    assert "&lt;script&gt;" in result._repr_html_()
    assert "<script>" not in result._repr_html_()


@pytest.mark.parametrize("options", [{"workers": -1}, {"workers": "4"}, {"ranks": 0}, {"ranks": None}])
def test_bad_settings(options):
    with pytest.raises(OneCopyError, match=f"{next(iter(options))}=.*whole number"):
        audit([], **options)
