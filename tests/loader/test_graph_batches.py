"""onecopy.pyg.DataLoader makes the batches that PyG's loader makes."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Batch, Data, HeteroData

import onecopy
from helpers.compare import assert_same
from onecopy._loader.pyg import loader as graph_loader
from onecopy.pyg import DataLoader


class Pair(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 100 if key == "edge_index" else 0


def _fields(rng, kind):
    nodes, edges = int(rng.integers(0 if kind == "empty" else 1, 9)), int(rng.integers(12))
    fields = {
        "x": rng.random((nodes, 3), np.float32),
        "edge_index": rng.integers(max(nodes, 1), size=(edges, 2)).T,
        "edge_attr": rng.random(edges),
        "y": rng.integers(2, size=1),
    }
    if kind == "rich":
        fields |= {"name": f"g{edges}", "weight": rng.random(), "count": edges, "label": np.array(1.5)}
        fields |= {"face": rng.integers(nodes, size=(3, 2), dtype="i4"), "mask": rng.random(nodes) > 0.5}
    if kind == "reordered":
        fields = {"feat": np.ones((1, 8)), "pos": np.ones((2, 2))} | fields
    if kind == "counted":
        fields = {"edge_index": fields["edge_index"], "num_nodes": nodes + 2}
    if kind == "odd":
        fields |= {
            "lists": [1, [2]],
            "x_batch": np.arange(nodes),
            "cube": rng.random((1, 2, edges + 1))[..., :1],
        }
    if kind == "uneven" and edges % 2:
        fields = dict(reversed(fields.items())) | {"y": rng.random(1)}
    return fields


def _graph(fields, cls=Data):
    return cls(**{k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()})


def _stored(records, store):
    if store == "list":
        return onecopy.share(records)
    ring = onecopy.Ring(len(records))
    ring.extend(records[:7] + records)
    return ring if store == "ring" else ring.snapshot()


def _assert_same_batch(got, expected):
    assert type(got) is type(expected)
    assert got.num_graphs == expected.num_graphs
    assert_same(got.to_dict(), expected.to_dict())
    for mine, theirs in zip(got.to_data_list(), expected.to_data_list(), strict=True):
        assert_same(mine.to_dict(), theirs.to_dict())


@pytest.mark.parametrize("kind", ["plain", "empty", "rich", "counted", "reordered", "odd", "uneven"])
@pytest.mark.parametrize("store", ["list", "ring", "snapshot"])
@pytest.mark.parametrize("as_dicts", [False, True])
@pytest.mark.guards("Probe.PYG_BATCH_FIELDS")
def test_a_batch_is_what_pyg_would_make(kind, store, as_dicts, monkeypatch):
    rng = np.random.default_rng(0)
    fields = [_fields(rng, kind) for _ in range(50)]
    graphs = list(map(_graph, fields))
    dataset = _stored(fields if as_dicts else graphs, store)
    if kind not in ("odd", "uneven"):
        monkeypatch.delattr(graph_loader, "one_by_one")
    for options in {}, {"follow_batch": ["edge_attr", "edge_index"], "exclude_keys": ["y"]}:
        groups = [rng.permutation(50)[:size].tolist() for size in (1, 2, 30)]
        for group, batch in zip(groups, DataLoader(dataset, batch_sampler=groups, **options), strict=True):
            _assert_same_batch(batch, Batch.from_data_list([graphs[i] for i in group], **options))


def test_other_classes_keep_their_own_rules():
    rng = np.random.default_rng(0)
    pairs = [_graph(_fields(rng, "plain"), Pair) for _ in range(4)]
    _assert_same_batch(next(iter(DataLoader(_stored(pairs, "ring"), 4))), Batch.from_data_list(pairs))
    mixed = HeteroData(user={"x": torch.ones(2, 1)})
    assert next(iter(DataLoader(_stored([mixed] * 3, "ring"), 3)))["user"].ptr.tolist() == [0, 2, 4, 6]


def test_graphs_inside_other_records():
    graph = Data(x=torch.ones(2, 1))
    ring = _stored([(graph, 1), (graph, 2), {"graph": graph}], "ring")
    (batch, labels), named = (loader := DataLoader(ring, 2))
    assert batch.ptr.tolist() == [0, 2, 4]
    assert labels.tolist() == [1, 2]
    assert named["graph"].num_graphs == 1
    assert len(loader.dataset.snapshot()) == 3


def test_workers_and_subsets(context):
    rng = np.random.default_rng(0)
    graphs = [_graph(_fields(rng, "rich")) for _ in range(20)]
    subset = Subset(_stored(graphs, "snapshot"), range(19, 0, -2))
    (batch,) = DataLoader(subset, 10, num_workers=1, multiprocessing_context=context)
    _assert_same_batch(batch, Batch.from_data_list(graphs[:0:-2]))


def test_a_concatenation_is_gathered(monkeypatch):
    rng = np.random.default_rng(0)
    graphs = [_graph(_fields(rng, "plain")) for _ in range(20)]
    both = ConcatDataset([_stored(graphs[:10], "ring"), _stored(graphs[10:], "snapshot")])
    monkeypatch.delattr(graph_loader, "one_by_one")
    (batch,) = DataLoader(both, batch_sampler=[[12, 3, 19, 0]])
    _assert_same_batch(batch, Batch.from_data_list([graphs[i] for i in (12, 3, 19, 0)]))
