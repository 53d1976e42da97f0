"""Generated records and annotations."""


def records(count):
    return [
        {"id": i, "path": f"images/{i:07}.jpg", "box": [i / 3, 2.0, 3.5], "tags": ["a", f"t{i}"]}
        for i in range(count)
    ]


def coco_annotations(images):
    """A file's worth of annotations in COCO's layout, for 32 x 32 images."""
    return {
        "images": [{"id": i, "file_name": f"{i % 8}.png", "width": 32, "height": 32} for i in range(images)],
        "annotations": [
            {
                "id": 2**33 + n,
                "image_id": n // 5,
                "category_id": n % 3,
                "iscrowd": 0,
                "area": n % 90 + 0.5,
                "bbox": [n % 9 / 4, 2.0, 10.25, 12.5],
                "segmentation": [[(n * k * 37) % 3100 / 100 for k in range(24)]],
            }
            for n in range(5 * images)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate("abc")],
    }
