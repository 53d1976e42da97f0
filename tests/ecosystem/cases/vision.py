"""torchvision, pycocotools, timm and mmengine."""

import json
import os
import struct

import numpy as np

from ecosystem.case import case, part_of
from ecosystem.generated import write_picture


def write_coco(folder, rng):
    for number in range(50):
        write_picture(folder / f"{number}.jpg", rng, 64)
    images = [{"id": i, "file_name": f"{i % 50}.jpg", "width": 64, "height": 64} for i in range(8_000)]
    annotations = [
        {
            "id": i,
            "image_id": i % len(images),
            "category_id": int(rng.integers(80)),
            "bbox": rng.uniform(1, 30, 4).round(2).tolist(),
            "area": float(rng.uniform(1, 900)),
            "iscrowd": 0,
            "segmentation": [rng.uniform(0, 64, 2 * rng.integers(6, 30)).round(2).tolist()],
        }
        for i in range(40_000)
    ]
    categories = [{"id": i, "name": f"thing {i}"} for i in range(80)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))


def transposed(samples):
    return tuple(zip(*samples, strict=True))


@case("torchvision `CocoDetection`, over pycocotools", write_coco)
def coco_detection(folder, **workers):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    dataset = datasets.CocoDetection(folder, folder / "instances.json", transforms.ToTensor())
    return DataLoader(dataset, 16, sampler=part_of(dataset, 1_200), collate_fn=transposed, **workers)


@case("torchvision `wrap_dataset_for_transforms_v2`", write_coco)
def coco_v2(folder, **workers):
    from torch.utils.data import DataLoader
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip()])
    coco = datasets.CocoDetection(folder, folder / "instances.json", transforms=steps)
    dataset = datasets.wrap_dataset_for_transforms_v2(coco)
    return DataLoader(dataset, 16, sampler=part_of(dataset, 500), collate_fn=transposed, **workers)


def write_image_folders(folder, rng):
    for label in range(100):
        (place := folder / f"n{label:08}").mkdir()
        write_picture(first := place / "first.jpg", rng, 32)
        for number in range(1_500):
            os.link(first, place / f"{place.name}_{number}.jpg")


@case("torchvision `ImageFolder`", write_image_folders)
def image_folder(folder, **workers):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    dataset = datasets.ImageFolder(
        folder, transforms.Compose([transforms.RandomCrop(24), transforms.ToTensor()])
    )
    return DataLoader(dataset, 64, sampler=part_of(dataset, 4_000), **workers)


@case("timm `ImageDataset`", write_image_folders)
def timm_images(folder, **workers):
    from timm.data import ImageDataset, create_transform
    from torch.utils.data import DataLoader

    dataset = ImageDataset(str(folder), transform=create_transform(24, is_training=True))
    return DataLoader(dataset, 64, sampler=part_of(dataset, 1_500), **workers)


def write_mnist(folder, rng):
    (raw := folder / "MNIST" / "raw").mkdir(parents=True)
    for split, count in ("train", 60_000), ("t10k", 10):
        pixels = rng.bytes(count * 28 * 28)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, count, 28, 28) + pixels)
        labels = rng.integers(10, size=count, dtype=np.uint8).tobytes()
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + labels)


@case("torchvision `MNIST`", write_mnist)
def mnist(folder, **workers):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    dataset = datasets.MNIST(folder, transform=transforms.ToTensor())
    return DataLoader(dataset, 128, sampler=part_of(dataset, 12_000), **workers)


def write_mmengine(folder, rng):
    def instance():
        outline = rng.uniform(0, 640, 40).round(2).tolist()
        return {"bbox": outline[:4], "bbox_label": int(rng.integers(80)), "mask": [outline]}

    rows = [
        {"img_path": f"{i:012}.jpg", "height": 480, "width": 640, "instances": [instance() for _ in range(6)]}
        for i in range(12_000)
    ]
    content = {"metainfo": {"classes": [f"thing {i}" for i in range(80)]}, "data_list": rows}
    (folder / "train.json").write_text(json.dumps(content))


def load_boxes(results):
    """Edits its argument, as the steps of an mmengine pipeline do."""
    instances = results.pop("instances")
    results["gt_bboxes"] = np.array([each["bbox"] for each in instances], np.float32)
    results["gt_labels"] = np.array([each["bbox_label"] for each in instances])
    return results


def _mmengine_loader(folder, serialize_data, count, workers):
    from mmengine.dataset import BaseDataset, pseudo_collate
    from torch.utils.data import DataLoader

    dataset = BaseDataset(
        "train.json",
        data_root=str(folder),
        data_prefix={"img_path": "images"},
        pipeline=[load_boxes],
        serialize_data=serialize_data,
    )
    return DataLoader(dataset, 32, sampler=part_of(dataset, count), collate_fn=pseudo_collate, **workers)


@case("mmengine `BaseDataset`", write_mmengine)
def mmengine_serialized(folder, **workers):
    return _mmengine_loader(folder, True, 12_000, workers)


@case("mmengine `BaseDataset`, `serialize_data=False`", write_mmengine)
def mmengine_records(folder, **workers):
    return _mmengine_loader(folder, False, 4_000, workers)
