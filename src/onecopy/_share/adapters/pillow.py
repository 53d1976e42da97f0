"""The adapter for Pillow. Images are records that pickle themselves."""

from PIL import Image

from onecopy._format.pytypes.mutability import Voucher
from onecopy._share.adapters.base import Adapter


def _pixel_bytes(image: Image.Image) -> int:
    return image.width * image.height * len(image.getbands())


def adapter_for(cls: type) -> Adapter | None:
    # The pickle of an image that is still tied to its file drops the file's name, format and other frames.
    voucher = Voucher(Image.Image.tobytes) if cls is Image.Image else None
    return Adapter(size=_pixel_bytes, voucher=voucher) if issubclass(cls, Image.Image) else None
