"""An evaluation as a picture: each rollout's curves under a strip of its frames."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headway.cli._report import printable
from headway.cli._verdicts import Evaluation, Outcome, Rate
from headway.client import Progress
from headway.config.settings import MediaLimits
from headway.errors import HeadwayError
from headway.media.arrays import is_npy
from headway.media.cores import cores
from headway.media.frames import Pixels
from headway.media.resize import GridSizing
from headway.media.sampling import thin
from headway.media.stills import read_frames
from headway.media.video import sample_video
from headway.schema import Sampling

THUMBNAILS, THUMBNAIL = 8, GridSizing(factor=2, max_pixels=160 * 120)
COLOURS = {"progress": "#2563eb", "success": "#d97706"}
GREY, GREEN, RED = "#64748b", "#15803d", "#b91c1c"
# In inches. A panel is a title, a strip, and the curves over their axis.
HEADING, WIDTH, LEFT, RIGHT = 0.75, 8.6, 0.55, 0.25
TITLE, STRIP, CURVES, AXIS = 0.35, 0.95, 1.3, 0.5
HEIGHT, INNER = TITLE + STRIP + CURVES + AXIS, WIDTH - LEFT - RIGHT
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _thumbnails(outcome: Outcome, limits: MediaLimits) -> dict[int, Pixels]:
    """Some of the scored frames, by their place in the series. Empty if the file can no longer be read."""
    if not outcome.result:
        return {}
    indices = {
        at: int(outcome.result.frame_indices[at]) for at in thin(range(len(outcome.result.progress)), THUMBNAILS)
    }
    sampling, frames = Sampling(frame_indices=list(indices.values())), dict[int, Pixels]()
    try:
        with outcome.rollout.video.open("rb") as file:
            if is_npy(file):
                clip = read_frames([file], sampling, THUMBNAIL, limits)
                frames = {index: frame.pixels() for index, frame in zip(clip.indices, clip.frames, strict=True)}
            else:
                sample_video(file, sampling, THUMBNAIL, limits, frames.__setitem__)
    except (OSError, HeadwayError):
        return {}
    return {at: frames[index] for at, index in indices.items()}


def _draw_curves(axes: Axes, result: Progress, threshold: float) -> list[float]:
    """Returns each sample's distance from the left of the axes, in inches."""
    times = result.frame_indices if result.timestamps is None else result.timestamps
    for name, colour in COLOURS.items():
        if (values := getattr(result, name)) is not None:
            axes.plot(times, values, color=colour, marker="o" if len(times) <= 64 else "", markersize=3, clip_on=False)
    axes.axhline(threshold, color=GREY, linestyle=":", linewidth=1)
    axes.set(ylim=(min(0, result.progress.min()), 1), yticks=[0, 0.5, 1], xmargin=0.02)
    if len(times) == 1:
        axes.set_xticks(times)
    axes.set_xlabel("frame" if result.timestamps is None else "seconds", color=GREY, labelpad=1)
    return np.interp(times, axes.get_xlim(), (0, INNER)).tolist()


def _draw_strip(axes: Axes, thumbnails: dict[int, Pixels], places: list[float]) -> None:
    """The frames side by side, each with a line to its sample."""
    slot, gap = INNER / max(1, len(thumbnails)), 0.18
    for column, (at, pixels) in enumerate(thumbnails.items()):
        scale = min((slot - 0.04) / pixels.shape[1], (STRIP - gap) / pixels.shape[0])
        middle, half = (column + 0.5) * slot, scale * pixels.shape[1] / 2
        axes.imshow(pixels, extent=(middle - half, middle + half, gap, gap + scale * pixels.shape[0]), aspect="auto")
        axes.plot([middle, places[at], places[at]], [gap, 0, -CURVES], color="#cbd5e1", linewidth=0.7, clip_on=False)
    axes.set(xlim=(0, INNER), ylim=(0, STRIP), zorder=-1)
    axes.set_axis_off()


def _short(text: str, length: int, keep_end: bool = False) -> str:
    text = printable(text)
    return text if len(text) <= length else f"…{text[1 - length :]}" if keep_end else f"{text[: length - 1]}…"


def save_plot(evaluation: Evaluation, path: Path, limits: MediaLimits) -> None:
    outcomes = evaluation.outcomes
    with ThreadPoolExecutor(cores()) as pool:
        strips = list(pool.map(lambda outcome: _thumbnails(outcome, limits), outcomes))
    columns = math.ceil(math.sqrt(len(outcomes) / 4))
    width, height = columns * WIDTH, HEADING + math.ceil(len(outcomes) / columns) * HEIGHT
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # One for each character, which shows as a box.
        figure = Figure((width, height), dpi=140 if columns < 3 else 90)

        def write(x: float, down: float, text: str, colour: str = "black", size: int = 9, align: str = "left") -> None:
            figure.text(x / width, 1 - down / height, text, color=colour, size=size, ha=align)

        def place(x: float, down: float, tall: float) -> Axes:
            return figure.add_axes((x / width, 1 - (down + tall) / height, INNER / width, tall / height))

        write(LEFT, 0.36, f"Success rate {Rate.of(outcomes) or 'unknown'}", size=13)
        write(LEFT, 0.58, f"{_short(evaluation.model.name, 40)}, judged by {evaluation.rule}", GREY)
        names = ["progress", "success"][: 1 + evaluation.model.has_success]
        lines = [*(Line2D([], [], color=COLOURS[name]) for name in names), Line2D([], [], color=GREY, linestyle=":")]
        corner = (1 - RIGHT / width, 1 - 0.63 / height)
        figure.legend(lines, [*names, "threshold"], loc="lower right", bbox_to_anchor=corner, ncols=3, frameon=False)
        for at, (outcome, thumbnails) in enumerate(zip(outcomes, strips, strict=True)):
            x, down = at % columns * WIDTH + LEFT, HEADING + at // columns * HEIGHT + TITLE
            task = f":  {_short(outcome.rollout.task, 52)}" if outcome.rollout.task else ""
            write(x, down - 0.08, _short(outcome.name, 36, keep_end=True) + task, size=10)
            if not outcome.result:
                for row, line in enumerate(wrap(printable(f"Not scored. {outcome.error}"), 105, max_lines=8), 1):
                    write(x, down + 0.2 * row, line, RED)
                continue
            final = getattr(outcome.result.summary, f"final_{evaluation.signal}")
            verdict, colour = ("pass", GREEN) if outcome.succeeded else ("fail", RED)
            write(x + INNER, down - 0.08, f"{verdict}  {final:.3f}", colour, 10, "right")
            curves = place(x, down + STRIP, CURVES)
            curves.patch.set_visible(False)
            _draw_strip(place(x, down, STRIP), thumbnails, _draw_curves(curves, outcome.result, evaluation.threshold))
        figure.savefig(path)
