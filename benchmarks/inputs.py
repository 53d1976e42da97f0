"""The benchmarks' inputs. Made-up ones are seeded, and every record is built from its own objects."""

import json
import random

from onecopy._cli.demo.runner import cities_file


def cities(times=1):
    """GeoNames' 234,908 places of 500 people or more (CC BY 4.0)."""
    text = cities_file().read_text("utf-8")
    return [city for _ in range(times) for city in json.loads(text).values()]


def coco_like(times=1):
    """Annotations as in COCO's instances files: a polygon of 8 to 40 points, a box and some ids."""
    rng = random.Random(0)

    def coordinates(count):
        return [round(rng.uniform(0, 640), 2) for _ in range(count)]

    return [
        {
            "segmentation": [coordinates(2 * rng.randint(8, 40))],
            "area": rng.uniform(10, 90_000),
            "iscrowd": 0,
            "image_id": rng.randrange(600_000),
            "bbox": coordinates(4),
            "category_id": rng.randint(1, 90),
            "id": number,
        }
        for number in range(200_000 * times)
    ]


def chats(times=1):
    """Conversations of 2 to 12 turns of up to 1,000 words, with quotation marks, line ends and accents."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(1, 9))) for _ in range(3000)]
    words += [
        *(f"{word}," for word in words[:200]),
        *(f"{word}.\n" for word in words[:60]),
        '"so"',
        "café",
        "“no”",
    ]
    return [
        {
            "id": f"chat-{number:08}",
            "messages": [
                {
                    "role": ("user", "assistant")[turn % 2],
                    "content": " ".join(rng.choices(words, k=rng.randint(5, 1000))),
                }
                for turn in range(2 * rng.randint(1, 6))
            ],
        }
        for number in range(4000 * times)
    ]


def pairs(times=1):
    """A million (path, label) pairs, as ImageFolder holds them."""
    return [
        (f"/data/imagenet/train/n{i // 1000:08}/n{i // 1000:08}_{i}.JPEG", i // 1000 % 1000)
        for i in range(1_000_000 * times)
    ]


INPUTS = {"cities": cities, "COCO-like": coco_like, "(path, label)": pairs}
