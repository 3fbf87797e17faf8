"""When each frame of a video is shown, and which frames a request's times and rate select."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.errors import MediaError, RequestError
from headway.media.sampling import Choice, choose, fps_indices
from headway.schema import DEFAULT_FPS, Sampling

_EDGE_SECONDS = 0.002  # covers a millisecond of float drift on top of Matroska's rounding to milliseconds
_BARE_FORMATS = ("h264", "hevc")
_FALLBACK_FPS = 25  # what players assume of a bare stream that states no rate


def stated_fps(stream: VideoStream) -> float:
    bare = stream.container.format.name in _BARE_FORMATS  # these streams report 25 whatever they hold
    return float(
        (stream.codec_context.framerate if bare else stream.average_rate or stream.guessed_rate) or _FALLBACK_FPS
    )


@dataclass(frozen=True)
class Timeline:
    times: list[float]
    """Seconds from the first frame, for each frame."""
    duration: float
    stated_fps: float

    @classmethod
    def of(cls, stream: VideoStream, stamps: Sequence[int | None], last_duration: int | None) -> Self:
        """From the shown frames' stamps, in the stream's units. The rate fills in where they are missing or go back."""
        if not stamps:
            raise MediaError("The video stream has no frame that can be shown. Record it again.", "empty")
        fps = stated_fps(stream)
        if None in stamps or not stream.time_base:
            return cls([index / fps for index in range(len(stamps))], len(stamps) / fps, fps)
        unit, per_second = stream.time_base.as_integer_ratio()
        steps = np.diff(np.array(stamps, np.int64))
        ticks = np.where(steps > 0, steps, per_second / unit / fps).cumsum()
        times = [0.0, *(ticks * unit / per_second).tolist()]
        return cls(times, times[-1] + (max(0, last_duration or 0) * unit / per_second or 1 / fps), fps)

    def select(self, sampling: Sampling, limits: MediaLimits) -> Choice:
        total = len(self.times)
        slack = min(_EDGE_SECONDS, self.duration / total / 4)
        first = bisect_left(self.times, (sampling.start or 0) - slack)
        stop = total if sampling.end is None else bisect_left(self.times, max(sampling.end - slack, 1e-9))
        if first >= stop:
            raise RequestError(
                f"No frame lies between start and end: the video's {total} frames run from 0 to "
                f"{self.times[-1]:.3f} s. Widen the range.",
                "empty_range",
            )
        fps = DEFAULT_FPS if sampling.fps is None else sampling.fps
        sampled = fps_indices(stop - first, self._fps(first, stop), fps)
        return choose([first + index for index in sampled], total, sampling, limits)

    def _fps(self, first: int, stop: int) -> float:
        """The stated rate, which is exact and is the one the authors use, unless these frames' times contradict it."""
        seconds = (self.times[stop] if stop < len(self.times) else self.duration) - self.times[first]
        agrees = abs(seconds * self.stated_fps - (stop - first)) <= 0.5
        return self.stated_fps if agrees or seconds <= 0 else (stop - first) / seconds
