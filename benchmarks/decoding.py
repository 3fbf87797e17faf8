"""Sampling a video, against decoding all of it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av

from benchmarks import inputs
from benchmarks.measure import HEADWAY, Bench, Row
from headway.config.settings import MediaLimits
from headway.media.resize import GridSizing
from headway.media.video import sample_video
from headway.schema import ProgressOptions


def decode_all(path: Path) -> None:
    """With all cores, and without converting any frame to RGB."""
    with av.open(path) as file:
        file.streams.video[0].thread_type = "AUTO"
        for _ in file.decode(video=0):
            pass


def sample(options: ProgressOptions, path: Path) -> None:
    with path.open("rb") as file:
        sample_video(file, options, GridSizing(32, options.max_pixels), MediaLimits(), lambda index, pixels: None)


def rows(bench: Bench) -> Iterator[Row]:
    path = inputs.video(bench.scratch / "av1.mp4", 1800, (480, 640), fps=30, av1=True)
    whole = bench.milliseconds(lambda: path, decode_all)
    for name, options in {"16 frames": ProgressOptions(), "3 fps": ProgressOptions(mode="prefix")}.items():
        own = bench.milliseconds(lambda: path, partial(sample, options))
        yield Row(f"sampling a minute of 480x640 AV1, {name}", {HEADWAY: own, "decoding all of it": whole})
