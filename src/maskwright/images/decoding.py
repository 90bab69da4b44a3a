"""Opens and decodes an image as a viewer would show it. Raises `ValueError` with a message for the client."""

import os
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageOps

from maskwright.images.settings import ImageSettings
from maskwright.images.sources import read_url

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_MAX_ASPECT_RATIO = 200
"""Processors scale the shorter side up to a fixed size, which makes a thin image huge."""


def open_image(source: object, settings: ImageSettings) -> Image.Image:
    """Reads only the header, and checks the limits. A string is always a URL, so a client cannot name a file."""
    limit = f"the limit is {settings.max_image_pixels:,} (--max-image-pixels)"
    if isinstance(source, Image.Image):
        image = source
    elif isinstance(source, str | os.PathLike):
        data = (
            read_url(source, settings.allowed_media_domains) if isinstance(source, str) else Path(source).read_bytes()
        )
        try:
            image = Image.open(BytesIO(data), formats=FORMATS)
            # Phones store a preview or a depth map as a second frame of a JPEG, which Pillow calls MPO.
            has_pages = getattr(image, "is_animated", False) and image.format != "MPO"
        except Image.DecompressionBombError:
            raise ValueError(f"it has too many pixels: {limit}") from None
        except Exception:  # a damaged header can raise anything
            raise ValueError(f"it is damaged, or in none of the formats {', '.join(FORMATS)}") from None
        if has_pages:
            raise ValueError("it has several pages or frames: send each as an image of its own")
    else:
        raise ValueError('it needs a URL, as in {"type": "image_url", "image_url": {"url": "data:..."}}')
    if image.width * image.height > settings.max_image_pixels:
        raise ValueError(f"it has {image.width:,} x {image.height:,} pixels, and {limit}")
    if max(image.size) > _MAX_ASPECT_RATIO * min(image.size):
        problem = f"one side may be at most {_MAX_ASPECT_RATIO} times the other"
        raise ValueError(f"it has {image.width:,} x {image.height:,} pixels, and {problem}")
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    """Decodes `image`, turns it upright by its EXIF orientation, and puts what is transparent on white."""
    try:
        image = ImageOps.exif_transpose(image)
    except Exception as error:  # a damaged body can raise anything
        raise ValueError(f"it is damaged: {error}") from None
    if image.mode.startswith("I;16"):  # converting would clip 16-bit grey, not scale it
        image = image.convert("I").point(lambda level: level / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
