"""What is derived from a whole series: trend and stall as live monitors define them, and scaling."""

from collections.abc import Sequence

from headway.schema import TREND_VALUES

STALL = 0.002


def trend(values: Sequence[float]) -> tuple[float, bool]:
    """The least-squares slope per sample over the last values, and whether that is a stall."""
    recent = values[-TREND_VALUES:]
    if len(recent) < 2:
        return 0.0, False
    offsets = [at - (len(recent) - 1) / 2 for at in range(len(recent))]
    slope = sum(x * (y - recent[0]) for x, y in zip(offsets, recent, strict=True)) / sum(x * x for x in offsets)
    return slope, len(recent) == TREND_VALUES and abs(slope) < STALL


def stretched(values: Sequence[float]) -> list[float]:
    """From 0 at the least to 1 at the greatest. Equal values all give 1, as in LeRobot."""
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high > low else 1.0 for value in values]
