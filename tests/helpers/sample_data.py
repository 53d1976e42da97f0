"""Generated records, annotations and JSON documents."""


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


def coco_with_crowds(images):
    """The same with run-length encoded masks for some, and the other top-level keys."""
    data = coco_annotations(images)
    for annotation in data["annotations"][::7]:
        annotation.update(iscrowd=1, segmentation={"counts": [100, 24, 900], "size": [32, 32]})
    return {"info": {"year": 2017}, "licenses": [{"id": 1, "name": "none"}], **data}


def tamil_rows(count):
    """Text with three bytes to a letter in UTF-8, and combining vowel signs."""
    syllables = [consonant + vowel for consonant in "கசடதபற" for vowel in ("", "\u0bbe", "\u0bbf", "\u0bcd")]
    return [{"text": " ".join(syllables[i % 24 :]) + ".", "label": i % 2, "idx": i} for i in range(count)]


# The corners of JSON's grammar.
VALID_JSON = [
    *("null", "true", '""', " 42 ", "-0", "[]", "{}", "[[[[]]], {}]", '\t[1,\r\n"a", null]\n'),
    *("[-0.0, 0e1, 1E+2, 1e-2, 123.456e78, 1e-400]", "[100000000000000000000, -9223372036854775809]"),
    *('{"": 0}', '{"a": 1, "a": 2}', r'{"a\u0000b": [{"c": {}}]}', '["€𝄞\x7f\u2028\uffff"]'),
    *(r'"\"\\\/\b\f\n\r\t"', r'["\ud834\udd1e", "\uFFFF", "\u0000"]'),
]
