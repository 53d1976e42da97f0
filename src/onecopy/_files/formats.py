"""The formats that load() reads, and the extensions that name them."""

import os

from onecopy._files.compression import EXTENSIONS as COMPRESSED

TABLE_FORMATS = ("csv", "tsv")
ARROW_FORMATS = ("parquet", "arrow")
TEXT_FORMATS = ("json", "jsonl", "txt", *TABLE_FORMATS)
OBJECT_FORMATS = ("npy", "npz", "safetensors", "pt", "pickle", "hdf5", "onecopy")  # read to Python objects
FORMATS = (*TEXT_FORMATS, *ARROW_FORMATS, *OBJECT_FORMATS)
STREAMED_FORMATS = (*TEXT_FORMATS, "npy", "pickle")  # read from start to end, so they may be compressed

_OTHER_EXTENSIONS = {
    **{"ndjson": "jsonl", "jsonlines": "jsonl", "geojson": "json", "tab": "tsv"},
    **{"text": "txt", "lst": "txt", "list": "txt", "pq": "parquet", "pth": "pt"},
    **{"feather": "arrow", "arrows": "arrow", "ipc": "arrow", "pkl": "pickle", "h5": "hdf5"},
}


def format_by_name(path: str) -> str | None:
    stem, extension = os.path.splitext(path.lower())
    if extension in COMPRESSED:
        _, extension = os.path.splitext(stem)
    format = _OTHER_EXTENSIONS.get(extension[1:], extension[1:])
    return format if format in FORMATS else None
