"""What an upload becomes: the frames to score, and where they came from."""

from dataclasses import dataclass

from headway.media.frames import Frame, Size
from headway.schema import Rollout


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

    def described(self) -> Rollout:
        return Rollout(
            frame_indices=self.indices,
            timestamps=self.timestamps,
            source_frames=self.source_frames,
            source_size=self.source_size,
            size=self.size,
            thinned=self.thinned,
        )
