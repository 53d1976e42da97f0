"""The adapter for Ultralytics.

Its datasets write the images that they read last to lists, for mosaics, so those lists stay private.
"""

from typing import Any

from onecopy._share.adapters.base import Adapter


def _written_attributes(dataset: Any) -> list[str]:
    all_loaded = getattr(dataset, "cache", None) == "ram"
    return ["buffer"] if all_loaded else ["buffer", "ims", "im_hw0", "im_hw"]


def adapter_for(cls: type) -> Adapter | None:
    is_dataset = any(base.__name__ == "BaseDataset" for base in cls.__mro__)
    return Adapter(written_attributes=_written_attributes) if is_dataset else None
