"""pycocotools, PyG, networkx and PIL, unchanged."""

import json
import pickle
import random

import networkx as nx
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from helpers.compare import assert_same
from helpers.memory import MIB, growth_in_worker, lies_in_a_segment, stored_bytes
from helpers.processes import sent, through_workers
from helpers.record_classes import Holder
from helpers.sample_data import coco_annotations, coco_with_crowds
from onecopy import SharedDict, SharedList, share, unshare

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "error:share")


class Detection:
    def __init__(self, path):
        self.coco = COCO(path)
        self.ids = sorted(self.coco.imgs)

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        annotations = self.coco.loadAnns(self.coco.getAnnIds(self.ids[index]))
        masks = [np.packbits(self.coco.annToMask(annotation)) for annotation in annotations]
        return self.coco.loadImgs(self.ids[index]), annotations, masks


def check_coco(path, context):
    plain, shared = Detection(path), share(Detection(path))
    assert type(shared.coco.anns) is SharedDict
    assert type(shared.coco.dataset["annotations"]) is SharedList
    assert_same(through_workers(shared, context), [plain[i] for i in range(len(plain))])
    category = plain.coco.getCatIds()[0]
    for query in (
        lambda coco: coco.getAnnIds(catIds=[category], areaRng=[0, 5000], iscrowd=False),
        lambda coco: sorted(coco.getImgIds(catIds=[category])),
        lambda coco: coco.loadCats(coco.getCatIds()),
        lambda coco: coco.imgToAnns[-1],
    ):
        assert_same(query(shared.coco), query(plain.coco))
    again = unshare(shared).coco
    first = again.dataset["annotations"][0]
    assert first == plain.coco.dataset["annotations"][0]
    assert first is again.anns[first["id"]]


def test_real_coco(real_file, context):
    check_coco(real_file("coco_tiny_instances_val2017.json"), context)


def test_made_up_coco(tmp_path, context):
    (tmp_path / "a.json").write_text(json.dumps(coco_with_crowds(300)))
    check_coco(tmp_path / "a.json", context)


@pytest.mark.measures
def test_cocos_indexes_store_each_annotation_once(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(coco_annotations(10_000)))
    coco = COCO(tmp_path / "a.json")

    def read():
        return sum(len(pickle.dumps(coco.loadAnns(coco.getAnnIds(image)))) for image in coco.imgs)

    assert growth_in_worker(read) > 15 * MIB
    alone = share(json.loads((tmp_path / "a.json").read_text()))
    size = stored_bytes()
    del alone
    share(coco)
    assert stored_bytes() < 1.8 * size
    assert growth_in_worker(read) < 4 * MIB


def graph(i):
    nodes = i % 20 + 2
    return Data(
        torch.full((nodes, 8), float(i)), torch.arange(2 * nodes).view(2, -1) % nodes, y=torch.tensor([i])
    )


def hetero(i, nodes=5):
    data = HeteroData()
    data["paper"].x, data["author"].x = torch.full((nodes, 4), float(i)), torch.ones(nodes, 2)
    data["author", "writes", "paper"].edge_index = torch.arange(2 * nodes).view(2, -1) % nodes
    return data


class Graphs(InMemoryDataset):
    def __init__(self, count):
        super().__init__()
        self.data, self.slices = self.collate([graph(i) for i in range(count)])


@pytest.mark.parametrize("make", [graph, hetero])
@pytest.mark.parametrize("count", [900, 2000])
def test_a_list_of_graphs(make, count):
    plain = [make(i) for i in range(count)]
    graphs = share(Holder(graphs=plain)).graphs if count > 1024 else share(plain)
    assert type(graphs) is SharedList
    for got, expected in zip(through_workers(graphs[:100], "fork"), plain, strict=False):
        assert_same(got.to_dict(), expected.to_dict())
    assert_same(Batch.from_data_list(list(graphs[:9])).to_dict(), Batch.from_data_list(plain[:9]).to_dict())
    assert graphs[5].num_edges == plain[5].num_edges


def test_one_large_graph():
    for make in (
        lambda: Data(torch.ones(50_000, 4), torch.zeros(2, 50_000).long()),
        lambda: hetero(1, 50_000),
    ):
        shared = share(make())
        assert all(lies_in_a_segment(tensor) for store in shared.stores for tensor in store.values())
        length, arrived = sent(shared)
        assert length < 2000
        for got in (arrived, unshare(shared)):
            assert_same(got.to_dict(), make().to_dict())
            assert got.stores[-1]._parent() is got


def test_a_graphs_list_of_names_still_follows_its_nodes():
    names = [str(i) for i in range(5000)]
    shared = share(Data(torch.ones(5000, 8), torch.zeros(2, 9).long(), name=names))
    assert shared.subgraph(torch.arange(3)).name == ["0", "1", "2"]
    assert lies_in_a_segment(shared.x)
    assert sent(shared.x)[0] < 1024


@pytest.mark.measures
@pytest.mark.guards("Patch.PYG_DATA_PROPERTY")
def test_in_memory_dataset_stops_caching(context):
    plain, shared = Graphs(5000), Graphs(5000)
    shared[0]
    share(shared)
    with pytest.warns(UserWarning, match="not recommended"):
        assert len(shared.data.y) == 5000
    got = through_workers(shared[:200], context)
    assert_same([each.to_dict() for each in got], [plain[i].to_dict() for i in range(200)])
    if context.get_start_method() == "fork":
        assert growth_in_worker(lambda: sum(1 for _ in plain)) > 2 * growth_in_worker(
            lambda: sum(1 for _ in shared)
        )
        assert unshare(shared)._data_list is pickle.loads(pickle.dumps(shared))._data_list is None


def describe(graph):
    return (
        list(graph.nodes(data=True)),
        list(graph.edges(data=True)),
        nx.shortest_path_length(graph, 0, weight="w"),
    )


@pytest.mark.parametrize("cls", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_networkx(cls, context):
    rng = random.Random(0)
    graph = cls((rng.randrange(3000), rng.randrange(3000), {"w": rng.random()}) for _ in range(12_000))
    expected = describe(graph)
    assert share(graph) is graph
    assert sent(graph)[0] < 2000
    with context.Pool(1) as pool:
        assert describe(graph) == pool.apply(describe, (graph,)) == expected
    with pytest.raises(nx.NetworkXError, match="Frozen"):
        graph.add_edge(0, 1)
    for editable in (unshare(graph), graph.copy()):
        editable.add_edge(0, "new")
        assert "new" in editable[0]
        assert "new" not in graph


def test_both_ends_of_an_unshared_edge_have_one_dict():
    graph = unshare(share(nx.path_graph(5000, nx.DiGraph)))
    assert graph[0][1] is graph.pred[1][0]


@pytest.mark.measures
def test_walking_a_networkx_graph_does_not_grow_a_worker():
    graph = nx.path_graph(100_000)

    def read():
        return sum(len(data) + 1 for node in graph for data in graph[node].values())

    assert growth_in_worker(read) > 10 * MIB
    share(graph)
    assert growth_in_worker(read) < 3 * MIB


@pytest.mark.measures
@pytest.mark.parametrize("count", [5, 300])
def test_pil_images(tmp_path, context, count):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 255, (100, 90, 3), np.uint8)) for _ in range(count)]
    images[1] = images[1].convert("P")
    images[2].save(tmp_path / "a.png")
    images[2] = Image.open(tmp_path / "a.png")
    shared = share(Holder(images=images)).images
    assert type(shared) is SharedList
    assert type(shared[2]) is type(images[2])
    assert through_workers(shared, context) == images
    assert growth_in_worker(lambda: sum(image.width for image in shared)) < 3 * MIB
