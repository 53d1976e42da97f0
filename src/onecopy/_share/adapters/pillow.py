"""The adapter for Pillow. Images are records that pickle themselves, so it gives only their size."""

from PIL import Image

from onecopy._share.adapters.base import Adapter


def _pixel_bytes(image: Image.Image) -> int:
    return image.width * image.height * len(image.getbands())


def adapter_for(cls: type) -> Adapter | None:
    return Adapter(size=_pixel_bytes) if issubclass(cls, Image.Image) else None
