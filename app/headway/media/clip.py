"""What an upload becomes: the frames to score, and where they came from."""

from dataclasses import dataclass

from headway.media.frames import Frame, Size


@dataclass(frozen=True)
class Clip:
    frames: list[Frame]
    """Already resized to `size`."""
    indices: list[int]
    """Each frame's place in the whole file, with or without a time range."""
    timestamps: list[float] | None
    """Seconds from the first frame that the file shows. None for arrays and images."""
    source_frames: int
    source_size: Size
    """Upright."""
    size: Size
    thinned: bool
