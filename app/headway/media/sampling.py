"""Which frames are scored, and which of them each step sees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headway.config.settings import MediaLimits
from headway.errors import RequestError
from headway.schema import Rounding, Sampling


class Choice(NamedTuple):
    indices: list[int]
    thinned: bool


def _spread(total: int, count: int) -> list[int]:
    # Truncated floats, as in the authors' client: integer arithmetic differs, for example at 23 of 31.
    return np.linspace(0, total - 1, count).astype(int).tolist()


def fps_indices(total: int, native_fps: float, fps: float) -> list[int]:
    """About `fps` frames a second, from the first frame to the last. An `fps` of 0 takes them all."""
    count = round(total * fps / native_fps) if 0 < fps < native_fps else total
    return _spread(total, min(total, max(2, count)))


def thin(indices: Sequence[int], cap: int | None) -> list[int]:
    """At most `cap` of `indices`, evenly spaced, with the first and the last."""
    if cap is None or len(indices) <= cap:
        return list(indices)
    return [indices[place] for place in _spread(len(indices), cap)]


def context_indices(step: int, context: int, rounding: Rounding) -> list[int]:
    """The `context` frames, from 0 to `step` and with repeats, that a step of prefix mode sees."""
    if rounding == "down":
        return [i * step // (context - 1) for i in range(context)]
    return [round(i * step / (context - 1)) for i in range(context)]


def choose(candidates: Sequence[int], total: int, sampling: Sampling, limits: MediaLimits) -> Choice:
    """The frames to score out of `total`: those that the request lists, or else `candidates`, thinned."""
    cap, listed = sampling.frame_cap, sampling.frame_indices
    if listed and cap is not None and len(listed) > cap:
        raise RequestError(
            f"frame_indices lists {len(listed)} frames, but max_frames is {cap}, and listed frames are never thinned. "
            "Raise max_frames, list fewer, or use mode=prefix.",
            "too_many_frames",
        )
    if listed and max(listed) >= total:
        raise RequestError(
            f"frame_indices asks for frame {max(listed)}, but the clip has {total} frames: 0 to {total - 1}.",
            "frame_out_of_range",
        )
    count = len(listed) if listed else min(len(candidates), cap or total)
    if count > limits.max_scored_frames:
        raise RequestError(
            f"The request would score {count:,} frames, past the limit of {limits.max_scored_frames:,}. "
            "Ask for fewer (with fps, start and end, or frame_indices), or raise the server's --max-scored-frames.",
            "too_many_frames",
        )
    return Choice(list(listed), False) if listed else Choice(thin(candidates, cap), count < len(candidates))
