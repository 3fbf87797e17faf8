"""The size at which a model sees a frame, and the one resize that takes it there."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from headway.config.settings import MediaLimits
from headway.errors import MediaError, RequestError, TooLarge
from headway.media.frames import Pixels, Size, packed, size_of

MIN_PIXELS = 4096
MAX_ASPECT = 200
_PIXELS_PER_BAND = 640 * 480


@dataclass(frozen=True)
class GridSizing:
    """Qwen-VL's rule: sides are multiples of `factor`, and the aspect ratio is nearly kept."""

    factor: int
    max_pixels: float
    min_pixels: float = MIN_PIXELS

    def __call__(self, source: Size) -> Size:
        if max(source) > MAX_ASPECT * min(source):
            raise MediaError(
                f"Frames of {describe(source)} are over {MAX_ASPECT} times longer one way than the other. "
                "Check the order of the axes, or crop them.",
                "bad_aspect_ratio",
            )
        factor, area = self.factor, source[0] * source[1]
        rows, columns = (max(1, round(side / factor)) for side in source)
        if rows * columns * factor**2 > self.max_pixels:
            shrink = math.sqrt(area / self.max_pixels)
            # A short side that would vanish stays at one cell, so the long side needs a bound of its own.
            cells = int(self.max_pixels // factor**2)
            rows, columns = (max(1, min(cells, math.floor(side / shrink / factor))) for side in source)
        elif rows * columns * factor**2 < self.min_pixels:
            grow = math.sqrt(self.min_pixels / area)
            rows, columns = (math.ceil(side * grow / factor) for side in source)
        return rows * factor, columns * factor


@dataclass(frozen=True)
class BoundedSizing(GridSizing):
    """Leaves a frame as it is, unless it has more than `max_pixels`."""

    def __call__(self, source: Size) -> Size:
        scaled = super().__call__(source)
        return scaled if source[0] * source[1] > self.max_pixels else source


@dataclass(frozen=True)
class FixedSizing:
    """One size, whatever the source."""

    height: int
    width: int

    def __call__(self, source: Size) -> Size:
        return self.height, self.width


Sizing = GridSizing | FixedSizing


def resize(pixels: Pixels, size: Size, threads: int = 4) -> Pixels:
    """Pillow's bicubic filter on uint8: any other moves the scores away from the authors'."""
    height, width = size_of(pixels)
    if (height, width) == size:
        return pixels
    # The pass along each axis rounds, so their order shows. This is Pillow 13's, which older releases do not share.
    if height - size[0] > max(0, 2 * (width - size[1])):
        return _filtered(pixels, (size[0], width), size)
    bands = min(threads, height, height * width // _PIXELS_PER_BAND)
    if bands < 2 or width == size[1]:
        return _filtered(pixels, (height, size[1]), size)
    with ThreadPoolExecutor(bands) as pool:  # The pass across takes each row by itself.
        narrowed = pool.map(lambda band: _filtered(band, (len(band), size[1])), np.array_split(pixels, bands))
        return _filtered(np.concatenate(list(narrowed)), size)


def _filtered(pixels: Pixels, *sizes: Size) -> Pixels:
    image = Image.fromarray(packed(pixels))
    for height, width in sizes:
        if (width, height) != image.size:
            image = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(image)


def describe(size: Size) -> str:
    return f"{size[0]}x{size[1]} (height x width)"


def check_source_size(size: Size, limits: MediaLimits) -> None:
    if size[0] * size[1] > limits.max_source_pixels:
        raise TooLarge(
            f"A frame of {describe(size)} is past the limit of {limits.max_source_pixels:,} pixels. "
            "Scale it down, or raise the server's --max-source-pixels.",
            "frame_too_large",
        )


def check_fits(frames: int, size: Size, max_total_pixels: int | None) -> None:
    if max_total_pixels is not None and frames * size[0] * size[1] > max_total_pixels:
        raise RequestError(
            f"One pass over {frames:,} frames of {describe(size)} does not fit: the server's memory holds at most "
            f"{max_total_pixels // (size[0] * size[1]):,} of that size. Use fewer frames in a pass (max_frames, or "
            "mode=prefix with a small context), lower max_pixels, or raise the server's --memory.",
            "does_not_fit",
        )


def check_same_size(index: int, size: Size, first: Size) -> None:
    if size != first:
        raise MediaError(
            f"Frame {index} is {describe(size)}, but the clip starts at {first[0]}x{first[1]}. "
            "Scale all frames to one size.",
            "unequal_frame_sizes",
        )
