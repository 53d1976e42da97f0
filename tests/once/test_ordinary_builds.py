"""Builds of the usual kinds run once, although each library keeps caches and each rank has its own state."""

import csv
import gc
import json
import logging
import multiprocessing
import os
import pickle
import random
import shutil
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
import pytest

from helpers.holding_processes import Children, as_rank
from helpers.optional import optional
from helpers.sample_data import records
from onecopy import load, once, share
from onecopy.errors import DuplicateWarning

torch = optional("torch")

BUILDS = []
LOG = logging.getLogger(__name__)


def kind(*libraries):
    def add(function):
        BUILDS.append(pytest.param(function, libraries, id=function.__name__))
        return function

    return add


def write_files(root, libraries):
    (root / "rows.json").write_text(json.dumps([{"id": n} for n in range(50)]))
    (root / "rows.csv").write_text("id,name,day\n1,a,2020-01-01\n2,b,2020-01-02\n")
    (root / "rows.pickle").write_bytes(pickle.dumps(records(50)))
    notes = {
        "images": [{"id": 1}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1}],
        "categories": [],
    }
    (root / "coco.json").write_text(json.dumps(notes))
    np.savez(root / "x.npz", x=np.arange(9))
    (root / "cats").mkdir()
    (root / "cats" / "1.ppm").write_bytes(b"P6 1 1 255 abc")
    if "torch" in libraries:
        torch.save({"x": torch.ones(9)}, root / "x.pt")
    if "h5py" in libraries:
        with sys.modules["h5py"].File(root / "x.h5", "w") as file:
            file["x"] = np.arange(9)


@kind()
def standard_library(root):
    with open(root / "rows.csv") as table, open(root / "rows.pickle", "rb") as pickled:
        return json.loads((root / "rows.json").read_text()), list(csv.DictReader(table)), pickle.load(pickled)


@kind()
def numpy_files(root):
    with np.load(root / "x.npz") as arrays:
        return np.unique(arrays["x"]), np.loadtxt(root / "rows.csv", str), np.random.default_rng(0).random(9)


@kind()
def onecopy_itself(root):
    return share({"rows": load(root / "rows.json"), "more": records(2000)}, exact=True)


@kind()
def seeds_and_shuffles(root):
    random.seed(1), np.random.seed(1)
    return random.sample(range(99), 9), np.random.permutation(9)


@kind()
def logs_and_warns(root):
    with open(root / "log", "a") as log:
        print("building", file=log)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.warn("slow", stacklevel=1)
    LOG.warning("building")
    print("building", file=sys.stderr)


@kind()
def downloads_and_extracts(root):
    if not (root / "raw").exists():
        with tempfile.TemporaryDirectory() as scratch:
            archive = shutil.make_archive(f"{scratch}/all", "zip", root / "cats")
            shutil.unpack_archive(archive, root / "raw")
    return [path.read_bytes() for path in (root / "raw").iterdir()]


@kind()
def writes_a_cache_beside_its_files(root):
    names = os.listdir(root / "cats")
    (root / "cats" / "index.tmp").write_text(str(names))
    (root / "cats" / "index.tmp").rename(root / "cats" / "index")


@kind("torch")
def tensors(root):
    x = torch.load(root / "x.pt")["x"]
    return torch.utils.data.TensorDataset(torch.nn.functional.normalize(x, dim=0), torch.arange(9))


@kind("pandas")
def frames(root):
    import pandas as pd

    frame = pd.read_csv(root / "rows.csv", parse_dates=["day"])
    return frame.merge(frame.groupby("name").id.sum().reset_index()).to_dict(
        "records"
    ), frame.name.str.upper()


@kind("PIL")
def images(root):
    from PIL import Image

    return [np.asarray(Image.open(path).convert("L").resize((2, 2))) for path in root.glob("*/*.ppm")]


@kind("pycocotools")
def coco(root):
    from pycocotools.coco import COCO

    return COCO(root / "coco.json")


@kind("torchvision")
def image_folder(root):
    from torchvision import datasets, transforms

    return datasets.ImageFolder(root, transforms.Compose([transforms.RandomCrop(1), transforms.ToTensor()]))


@kind("h5py")
def hdf5(root):
    import h5py

    with h5py.File(root / "x.h5") as file:
        return file["x"][()]


@kind("yaml", "tqdm")
def yaml_with_a_progress_bar(root):
    import yaml
    from tqdm import tqdm

    return list(tqdm(yaml.safe_load((root / "rows.json").read_text())))


@kind("joblib")
def lock_after_importing_joblib(root):
    with multiprocessing.get_context("fork").Lock():
        return (root / "rows.json").read_text()


@kind("networkx", "scipy")
def graphs(root):
    import networkx as nx

    return nx.to_scipy_sparse_array(nx.path_graph(9))


def build(read, root):
    return [os.getpid()] * 2000, read(root)


@pytest.mark.parametrize(("read", "libraries"), BUILDS)
def test_ranks_build_once(tmp_path, read, libraries):
    for library in libraries:
        pytest.importorskip(library)
    roots = tmp_path / "train", tmp_path / "val"
    for root in roots:
        root.mkdir(), write_files(root, libraries)

    def rank(*roots):
        warnings.simplefilter("error", DuplicateWarning)
        random.seed(), np.random.seed()
        return [once(build, read, root) for root in roots]

    def builders(results):
        return [result[0][0] for result in results]

    with Children() as children:
        first = children.run(as_rank(0, partial(rank, *roots)), builders)
        # It has not warmed the libraries' caches, as the first rank had by its second build.
        assert children.run(as_rank(1, partial(rank, *roots)), builders) == first


collections_seen = 0


def count_collection(phase, info):
    global collections_seen
    collections_seen += 1


def collect_garbage():
    gc.collect()
    return [os.getpid()] * 2000


def test_a_callback_of_the_garbage_collector_is_no_part_of_the_build():
    def rank():
        gc.callbacks.append(count_collection)
        return once(collect_garbage), collections_seen

    with Children() as children:
        builder, count = children.run(as_rank(0, rank), lambda outcome: (outcome[0][0], outcome[1]))
        assert count >= 2
        assert children.run(as_rank(1, rank), lambda outcome: outcome[0][0]) == builder
