"""What comes of cutting an episode out of its file."""

import io
import math
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from headway.datasets.episodes import Episode
from headway.media.frames import Pixels

THUMBNAILS, THUMBNAIL_PIXELS = 4, 160 * 120


class Cut(NamedTuple):
    places: list[int]
    """Where in the clip each of the frames that were asked for is."""
    frames: int
    digest: str
    thumbnails: bytes


Source = Callable[[Episode, Sequence[int], BinaryIO], Cut]
"""An open file. It writes an MP4 that holds at least the given frames of an episode, which ascend."""


def strip(frames: Sequence[Pixels]) -> bytes:
    """A JPEG of the frames, small and side by side."""
    factor = math.ceil(math.sqrt(frames[0].size / 3 / THUMBNAIL_PIXELS))
    small, file = [np.asarray(Image.fromarray(frame).reduce(factor)) for frame in frames], io.BytesIO()
    Image.fromarray(np.hstack(small)).save(file, "JPEG", quality=70)
    return file.getvalue()
