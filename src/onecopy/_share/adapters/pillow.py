"""The adapter for Pillow. Images are records that pickle themselves."""

from PIL import Image

from onecopy._format.pytypes.mutability import Voucher
from onecopy._share.adapters.base import Adapter


def _pixel_bytes(image: Image.Image) -> int:
    return image.width * image.height * len(image.getbands())


def _is_pickled_whole(image: Image.Image) -> bool:
    """Whether it has no attribute of the user's, no parsed EXIF data and no palette with transparency."""
    extra = vars(image).keys() - vars(Image.Image()).keys()
    has_plain_palette = image.palette is None or image.palette.mode == "RGB"
    return not extra and vars(image).get("_exif") is None and has_plain_palette


def adapter_for(cls: type) -> Adapter | None:
    # The pickle of an image that is still tied to its file drops the file's name, format and other frames.
    voucher = Voucher(Image.Image.tobytes, covers=_is_pickled_whole) if cls is Image.Image else None
    return Adapter(size=_pixel_bytes, voucher=voucher) if issubclass(cls, Image.Image) else None
