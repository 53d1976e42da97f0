"""torchvision, timm and ultralytics, unchanged. `make test-vision` runs these in their own environment."""

import json
import os
import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import ImageDataset
from torchvision import datasets
from torchvision.transforms import v2

from helpers.compare import assert_same
from helpers.memory import MIB, growth_in_worker
from helpers.processes import sent, through_workers
from helpers.sample_data import coco_annotations
from onecopy import SharedList, share

pytestmark = pytest.mark.filterwarnings("error:share")


def write_images(folder, names):
    """Eight different pictures, linked under all the names."""
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        if number < 8:
            Image.fromarray(np.random.default_rng(number).integers(0, 255, (32, 32, 3), np.uint8)).save(
                folder / name
            )
        else:
            os.link(folder / names[number % 8], folder / name)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for label in range(20):
        write_images(root / f"class{label}", [f"{i}.png" for i in range(5000)])
    return root


def check(make, context, read):
    plain, shared = make(), share(make())
    chosen = range(0, len(plain), len(plain) // 100)
    assert_same(through_workers(shared, context, sampler=chosen), [plain[i] for i in chosen])
    if context.get_start_method() == "fork":
        assert growth_in_worker(lambda: read(shared)) < 3 * MIB < growth_in_worker(lambda: read(plain)) / 2
    return shared


def touch(items):
    return sum(len(pickle.dumps(item)) for item in items)


def test_image_folder(folders, context):
    shared = check(
        lambda: datasets.ImageFolder(folders, v2.PILToTensor()), context, lambda d: touch(d.samples)
    )
    assert shared.imgs is shared.samples
    assert type(shared.targets) is SharedList
    assert sent(shared)[0] < 4000


def test_timm(folders, context):
    shared = check(
        lambda: ImageDataset(str(folders), transform=np.array), context, lambda d: touch(d.reader.samples)
    )
    assert sent(shared)[0] < 4000
    assert shared.filename(0, basename=True) == "0.png"


@pytest.mark.parametrize("wrapped", [False, True])
def test_coco_detection(tmp_path, context, wrapped):
    write_images(tmp_path / "images", [f"{i}.png" for i in range(8)])
    (tmp_path / "a.json").write_text(json.dumps(coco_annotations(5000)))

    def make():
        dataset = datasets.CocoDetection(tmp_path / "images", tmp_path / "a.json")
        keys = ["boxes", "labels", "masks", "image_id"]
        return datasets.wrap_dataset_for_transforms_v2(dataset, keys) if wrapped else dataset

    assert sent(check(make, context, lambda d: touch(d.coco.anns.values())))[0] < 4000


class Seeded:
    """Makes the random augmentation of each sample repeatable."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        random.seed(index), np.random.seed(index), torch.manual_seed(index)
        return self.dataset[index]


@pytest.mark.parametrize("cache", [False, "ram"])
def test_yolo(tmp_path, context, cache):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset

    write_images(tmp_path / "images", [f"{i}.png" for i in range(1500)])
    (tmp_path / "labels").mkdir()
    for i in range(1500):
        (tmp_path / "labels" / f"{i}.txt").write_text(f"{i % 2} 0.5 0.5 0.{i % 5 + 3} 0.4\n")

    def make():
        options = {"imgsz": 32, "augment": True, "hyp": get_cfg(), "cache": cache, "batch_size": 200}
        dataset = Seeded(
            YOLODataset(str(tmp_path / "images"), data={"names": {0: "a", 1: "b"}, "channels": 3}, **options)
        )
        for index in range(900):  # fills over half of its cache of images
            dataset.dataset.load_image(index)
        return dataset

    plain, shared = make(), share(make())
    assert type(shared.dataset.labels) is SharedList
    assert type(shared.dataset.buffer) is list
    assert_same(
        through_workers(shared, context, sampler=range(900, 1100)), [plain[i] for i in range(900, 1100)]
    )
    assert growth_in_worker(lambda: touch(shared.dataset.labels)) < 3 * MIB
