"""Trend and stall, as live monitors define them."""

from collections.abc import Sequence

WINDOW = 8
STALL = 0.002


def trend(values: Sequence[float]) -> tuple[float, bool]:
    """The least-squares slope per sample over the last values, and whether that is a stall."""
    recent = values[-WINDOW:]
    if len(recent) < 2:
        return 0.0, False
    offsets = [at - (len(recent) - 1) / 2 for at in range(len(recent))]
    slope = sum(x * (y - recent[0]) for x, y in zip(offsets, recent, strict=True)) / sum(x * x for x in offsets)
    return slope, len(recent) == WINDOW and abs(slope) < STALL
