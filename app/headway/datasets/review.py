"""Which episodes deserve a look: those that fail, regress or stall."""

from typing import NamedTuple

import numpy as np

from headway.datasets.episodes import Labels

SMOOTH_SECONDS = 0.5
REGRESSION = 0.2
STALL_GAIN, STALL_SHARE, STALL_SECONDS = 0.05, 1 / 3, 2.0
FINISHED = 0.8
"""Waiting at this progress, or once success has passed its mark, is no stall."""


class Review(NamedTuple):
    episode: int
    final_progress: float
    final_success: float | None
    largest_drop: float
    longest_stall_s: float
    flags: list[str]

    @property
    def rank(self) -> tuple[float, ...]:
        """Failures come first, then those with more flags, then those that end lower."""
        final = self.final_progress if self.final_success is None else self.final_success
        return "fails" not in self.flags, -len(self.flags), final, self.episode


def review(labels: Labels, fps: float, threshold: float) -> Review:
    progress, success = labels.progress, labels.success
    width = min(len(progress), max(1, round(SMOOTH_SECONDS * fps)))
    smooth = np.convolve(progress, np.full(width, 1 / width), "valid")
    best = np.maximum.accumulate(smooth)
    unfinished = (best < FINISHED) & (True if success is None else success[width - 1 :] < threshold)
    climb = best[: len(np.trim_zeros(unfinished, "b"))]
    waits = np.searchsorted(climb, climb + STALL_GAIN) - np.arange(len(climb))
    drop, stall = float((best - smooth).max()), float(waits.max(initial=0)) / fps
    found = {
        "fails": (labels.final_progress if success is None else success[-1]) < threshold,
        "regresses": drop >= REGRESSION,
        "stalls": stall >= max(STALL_SECONDS, STALL_SHARE * len(progress) / fps),
    }
    finals = labels.final_progress, None if success is None else float(success[-1])
    return Review(labels.episode.index, *finals, drop, stall, [flag for flag, holds in found.items() if holds])
