"""Torch-RecHub."""

import json

from ecosystem.case import case, part_of


def write_clicks(folder, rng):
    import pandas as pd

    rows = 400_000
    columns = {f"I{i}": rng.random(rows) for i in range(8)}
    columns |= {f"C{i}": rng.integers(10_000, size=rows) for i in range(12)}
    pd.DataFrame(columns | {"label": rng.integers(2, size=rows)}).to_parquet(folder / "clicks.parquet")


@case("Torch-RecHub `TorchDataset`, over pandas", write_clicks)
def rechub_clicks(folder, **workers):
    import pandas as pd
    from torch.utils.data import DataLoader
    from torch_rechub.utils.data import TorchDataset

    features = pd.read_parquet(folder / "clicks.parquet")
    dataset = TorchDataset(features, features.pop("label"))
    return DataLoader(dataset, 128, sampler=part_of(dataset, 2_500), **workers)


def write_histories(folder, rng):
    items = 10_000
    codes = {i: [f"<{level}_{rng.integers(256)}>" for level in "abcd"] for i in range(items)}
    histories = {user: rng.integers(items, size=rng.integers(5, 25)).tolist() for user in range(10_000)}
    (folder / "histories.json").write_text(json.dumps([histories, codes]))


@case("Torch-RecHub `TigerSeqDataset`", write_histories)
def rechub_histories(folder, **workers):
    from torch.utils.data import DataLoader
    from torch_rechub.utils.data import TigerSeqDataset

    dataset = TigerSeqDataset(*json.loads((folder / "histories.json").read_text()), max_his_len=20)
    return DataLoader(dataset, 64, shuffle=True, **workers)
