"""Graphs and molecules: PyG, and RDKit under chemprop."""

import numpy as np

from ecosystem.case import case, part_of


def write_small_graphs(folder, rng):
    from torch_geometric.datasets import TUDataset

    graphs, nodes = 12_000, 24
    starts = np.arange(graphs * nodes)
    ends = starts // nodes * nodes + (starts + rng.integers(1, nodes, len(starts))) % nodes
    files = {
        "A": np.stack([np.r_[starts, ends], np.r_[ends, starts]], 1) + 1,
        "graph_indicator": starts // nodes + 1,
        "graph_labels": rng.integers(2, size=graphs),
        "node_labels": rng.integers(40, size=len(starts)),
    }
    (raw := folder / "RINGS" / "raw").mkdir(parents=True)
    for name, numbers in files.items():
        np.savetxt(raw / f"RINGS_{name}.txt", numbers, "%d", ", ")
    TUDataset(folder, "RINGS")  # which processes them, once


@case("PyG `TUDataset`", write_small_graphs)
def pyg_in_memory(folder, **workers):
    """Each read adds to a cache of graphs."""
    from torch_geometric.datasets import TUDataset
    from torch_geometric.loader import DataLoader

    dataset = TUDataset(folder, "RINGS")
    return DataLoader(dataset, 64, sampler=part_of(dataset, 4_000), **workers)


def write_large_graph(folder, rng):
    nodes = 100_000
    features = rng.normal(size=(nodes, 128)).astype(np.float32)
    np.savez(folder / "graph.npz", x=features, edge_index=rng.integers(nodes, size=(2, 1_000_000)))


@case("PyG `RandomNodeLoader`, over one `Data`", write_large_graph)
def pyg_one_graph(folder, **workers):
    """The dataset is a range. The graph is in the loader, whose method is the `collate_fn`."""
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import RandomNodeLoader

    with np.load(folder / "graph.npz") as arrays:
        graph = Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})
    return RandomNodeLoader(graph, num_parts=100, shuffle=True, **workers)


def write_smiles(folder, rng):
    links = ["C", "CC", "C(C)", "C(=O)N", "CO", "c1ccc(cc1)", "C1CCN(CC1)", "C(F)(F)", "c1cnc(nc1)"]
    lines = ["".join(rng.choice(links, 7)) + f"C,{rng.normal():.3f}\n" for _ in range(3_000)]
    (folder / "molecules.csv").write_text("".join(lines))


@case("chemprop `MoleculeDataset`, over RDKit", write_smiles)
def chemprop_molecules(folder, **workers):
    from chemprop.data import MoleculeDatapoint, MoleculeDataset, build_dataloader

    rows = [line.split(",") for line in (folder / "molecules.csv").read_text().splitlines()]
    points = [MoleculeDatapoint.from_smi(smiles, np.array([float(value)])) for smiles, value in rows]
    return build_dataloader(MoleculeDataset(points), 64, **workers)
