"""What is labelled, and what comes of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Episode:
    index: int
    task: str
    length: int
    first: int
    """The dataset's `index` of its first frame."""
    file: str
    """Where its frames are, from the dataset's root: a video, or for an image camera a data file."""
    start: float
    """Where in that file they begin: seconds into a video, or the row of a data file."""
    moments: list[int] | None = None
    """If its rows skip frames of the video: for each row, how many frames after `start` it is."""


class Broken(NamedTuple):
    episode: int
    reason: str


@dataclass(frozen=True)
class Labels:
    """A value for every frame of an episode."""

    episode: Episode
    progress: Series
    success: Series | None
    scored: int
    """How many of those the model gave. The rest are interpolated."""
    digest: str
    """Of the stored frames that were read."""
    thumbnails: bytes
    """A JPEG of a few frames side by side."""
    final_progress: float
    """From the reply's summary, since a curve that is scaled within its episode can end at 1 for a failure."""
