"""Prints the private memory that it costs to read another library's data: in workers, and in another rank.

Usage: library_memory.py CASE MODE, where the mode is `unshared`, `fresh` or `exact`.
"""

import gc
import json
import multiprocessing
import os
import sys
import tempfile
import warnings

import numpy as np

import onecopy
from helpers.memory import private_bytes

SMALL = 16  # a warm-up on data so many times smaller pays for imports and caches


def polars_frame(scale):
    import polars as pl

    count = 400_000 // scale
    paths = [f"images/of/the/training/set/{i}.jpg" for i in range(count)]
    return pl.DataFrame({"path": paths, "box": np.ones((count, 8)), "n": np.arange(count)})


def read_polars_frame(frame):
    return sum(len(frame.row(i)[0]) + frame["n"][i] for i in range(0, len(frame), 20))


def molecules(scale):
    from rdkit import Chem

    made = [Chem.MolFromSmiles("CC(=O)Oc1ccccc1C(=O)O") for _ in range(4000 // scale)]
    for i, molecule in enumerate(made):
        molecule.SetIntProp("label", i)
    return made


def read_molecules(molecules):
    return sum(
        molecule.GetPropsAsDict().get("label", 0) + len(molecule.GetAtomWithIdx(1).GetNeighbors())
        for molecule in molecules
    )


def ratings(count):
    from scipy import sparse

    at = np.arange(count)
    return sparse.coo_matrix((at % 5 + 1.0, (at // 30, at * 7 % 9001)), dtype=np.float32)


def dok(scale):
    return ratings(160_000 // scale).todok()


def read_dok(matrix):
    return sum(float(value) for key, value in matrix.items() if key in matrix)


def lil(scale):
    return ratings(480_000 // scale).tolil()


def read_lil(matrix):
    return sum(
        sum(matrix.rows[i]) + sum(matrix.data[i]) + float(matrix[i, 7]) for i in range(matrix.shape[0])
    )


def labelled_frame(scale):
    import pandas as pd

    numbers = np.random.default_rng(0).permutation(400_000 // scale)
    return pd.DataFrame({"n": numbers}, pd.Index([f"image {i}" for i in numbers], "string[pyarrow]"))


def read_labelled_frame(frame):
    labels = [f"image {i}" for i in range(0, len(frame), 200)]
    single = sum(frame.loc[label]["n"] + frame.at[label, "n"] + frame["n"][label] for label in labels)
    return int(single + frame.loc[labels[:64], "n"].sum() + len(frame.iloc[1:]))


def rows_in_memory(scale):
    import datasets

    datasets.disable_progress_bars()
    count = 1600 // scale
    with tempfile.TemporaryDirectory() as folder:
        columns = {"step": range(count), "image": [bytes([i % 256]) * 20_000 for i in range(count)]}
        datasets.Dataset.from_dict(columns).save_to_disk(folder)
        return datasets.load_from_disk(folder, keep_in_memory=True)


def read_rows_in_memory(rows):
    return sum(row["step"] + row["image"][-1] for row in map(rows.__getitem__, range(len(rows))))


class Dataset:
    def __init__(self, case, scale):
        self.case, self.data, self.builder = case, globals()[case](scale), os.getpid()

    def read(self):
        return globals()[f"read_{self.case}"](self.data)


def build(case, mode, scale=1):
    dataset = Dataset(case, scale)
    return dataset if mode == "unshared" else onecopy.share(dataset, exact=mode == "exact")


def measure(connection, warm_up, get):
    warm_up.read()
    gc.freeze()  # a collection would copy the libraries' own objects
    before = private_bytes()
    dataset = connection.recv() if get is None else get()
    total = dataset.read()
    connection.send({"growth": private_bytes() - before, "total": total, "builder": dataset.builder})


def in_process(method, warm_up, get=None, sent=None):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=measure, args=(theirs, warm_up, get))
    process.start()
    theirs.close()
    if sent is not None:
        ours.send(sent)
    try:
        return ours.recv()
    finally:
        process.join()


def once():
    case, mode = sys.argv[1:]
    return build(case, mode) if mode == "unshared" else onecopy.once(build, case, mode)


def main():
    warm_up, dataset = build(*sys.argv[1:], SMALL), once()
    found = {
        "spawn": in_process("spawn", warm_up, sent=dataset),
        "rank": in_process("spawn", warm_up, once),
        # Last, because polars' allocator takes a second to return the original, which a child would inherit.
        "fork": in_process("fork", warm_up, lambda: dataset),
    }
    print(json.dumps(found | {"total": Dataset(sys.argv[1], 1).read(), "builder": os.getpid()}))


warnings.simplefilter("error", onecopy.errors.LeftPrivateWarning)
if __name__ == "__main__":
    main()
