"""One frame from an image file, upright and in RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from headway.config.settings import MediaLimits
from headway.errors import HeadwayError, MediaError, TooLarge
from headway.media.frames import Pixels, Size
from headway.media.resize import check_source_size

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
_MODES = {"1", "L", "LA", "I;16", "P", "PA", "RGB", "RGBA"}


@contextmanager
def _opened(file: BinaryIO, limits: MediaLimits) -> Iterator[Image.Image]:
    """The image with its header checked and its pixels not yet decoded."""
    file.seek(0)
    if not file.read(1):
        raise MediaError("The file is empty. Send a JPEG, PNG, WebP, BMP or .npy.", "empty")
    file.seek(0)
    try:
        with Image.open(file, formats=_FORMATS) as image:
            check_source_size((image.height, image.width), limits)
            # The further pictures in a camera's JPEG (MPO) are previews and gain maps, not later frames.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise MediaError(
                    f"The {image.format} file is animated. Send each frame as its own file, or convert it to a video.",
                    "animated_image",
                )
            if image.mode not in _MODES:
                raise MediaError(f"The image is in {image.mode}. Convert it to RGB.", "unsupported_colour")
            yield image
    except HeadwayError:
        raise
    except UnidentifiedImageError:
        raise MediaError(
            "The file is not a JPEG, PNG, WebP, BMP or .npy. Convert it to one; a video or GIF goes in `video`.",
            "not_an_image",
        ) from None
    except Image.DecompressionBombError:
        raise TooLarge("The image has too many pixels to open. Scale it down.", "frame_too_large") from None
    except Exception as error:  # each of Pillow's parsers has its own ways to fail
        raise MediaError(f"The image is damaged or cut short ({error}). Save and send it again.", "damaged") from None


def stored_size(file: BinaryIO, limits: MediaLimits) -> Size:
    """The size in the header, before any EXIF rotation."""
    with _opened(file, limits) as image:
        return image.height, image.width


def read_image(file: BinaryIO, limits: MediaLimits) -> Pixels:
    with _opened(file, limits) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "I;16":  # Pillow would clip these to 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if np.asarray(image.getchannel("A")).min() < 255:
                raise MediaError(
                    "The image has transparent pixels, whose colour depends on what lies behind them. "
                    "Drop the alpha channel, or flatten the image onto a background.",
                    "transparent_image",
                )
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
