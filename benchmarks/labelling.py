"""All that `headway label` does around the model, which is replaced by a wait.

With no wait it is timed against PyAV decoding the dataset to RGB on all cores. With a wait as long as a GPU's step,
it is timed against the sum of the waits. Start-up, which is the time of a dataset of one frame, is taken off.

`python -m benchmarks.labelling ARGUMENTS` is `headway ARGUMENTS` with that stand-in.
"""

import asyncio
import io
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

from benchmarks.generate import SHAPES, generate
from benchmarks.launch import launched
from benchmarks.measure import HEADWAY, Bench, Row, seconds
from benchmarks.synthetic.dataset import write_dataset
from headway.cli import main
from headway.engine.scoring import Session
from headway.media.frames import Frame, Size
from headway.models.family import Scores
from headway.schema import SeriesOptions

BATCH, WAIT = 8, "wait "
CASES: list[tuple[int, int, int, Size]] = [  # Milliseconds a step, episodes, their length, and the frames' size.
    (0, 1000, 20, (256, 256)),
    (0, 2, 5000, (256, 256)),
    (0, 6, 300, (480, 640)),
    (4, 40, 20, (256, 256)),
    (4, 12, 100, (480, 640)),
]


@contextmanager
def stand_in() -> Iterator[None]:
    """For a task such as "wait 4", each frame is read, and takes that many milliseconds of one device."""
    real = Session.series

    def step(frames: Sequence[Frame], each: float) -> None:
        end = time.perf_counter() + each * len(frames)
        for frame in frames:
            frame.pixels()
        time.sleep(max(0, end - time.perf_counter()))

    async def series(session: Session, frames: Sequence[Frame], options: SeriesOptions) -> Scores:
        if not session.query.task.startswith(WAIT):
            return await real(session, frames, options)
        began, each = time.perf_counter(), float(session.query.task.removeprefix(WAIT)) / 1000
        steps = (device.submit(step, frames[at : at + BATCH], each) for at in range(0, len(frames), BATCH))
        await asyncio.wrap_future(list(steps)[-1])
        session.ticket.forward_seconds += time.perf_counter() - began
        values = np.linspace(0, 1, len(frames), dtype=np.float32)
        return Scores(values, values, values[:, None])

    with ThreadPoolExecutor(1) as device, patch.object(Session, "series", series):
        yield


def _label(dataset: Path, *flags: str) -> None:
    with stand_in(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        main(["label", str(dataset), "--output", f"{dataset}.parquet", "--restart", *flags], standalone_mode=False)


def _decode(dataset: Path) -> None:
    for path in dataset.rglob("*.mp4"):
        with av.open(path) as file:
            file.streams.video[0].thread_type = "AUTO"
            painter = av.video.reformatter.VideoReformatter()
            for frame in file.decode(video=0):
                painter.reformat(frame, format="rgb24").to_ndarray()


def rows(bench: Bench) -> Iterator[Row]:
    folder = bench.scratch / "labelling"
    tiny = replace(bench, checkpoint=generate(folder / "tiny", SHAPES["tiny"]), scratch=folder)
    here = "--config", str(tiny.config(device="cpu", dtype="float32")), "--cache-dir", str(folder)
    one = write_dataset(folder / "one", 1, 1, (64, 64), tasks=[f"{WAIT}0"])
    _label(one, *here)  # Imports, and the reference path.
    stood_in = [sys.executable, "-m", "benchmarks.labelling"]
    with launched(folder, *here, command=stood_in, PYTHONPATH=os.pathsep.join(sys.path)) as server:
        server.settle()
        _label(one, "--url", url := server.url)
        places = {"`label`": here, "`label --url`": ("--url", url)}
        starts = {name: seconds(_label, one, *flags) for name, flags in places.items()}
        for number, (wait, episodes, length, size) in enumerate(CASES):
            root = write_dataset(folder / str(number), episodes, length, size, episodes, [f"{WAIT}{wait}"], period=20)
            floor = {"the waits": wait * episodes * length / 1000} if wait else {"decoding": seconds(_decode, root)}
            case = f"{wait} ms a step, {episodes:,} episodes of {length:,} frames of {size[0]}x{size[1]} AV1"
            for name, flags in places.items():
                yield Row(f"{name}, {case}", {HEADWAY: seconds(_label, root, *flags) - starts[name]} | floor, "s")


if __name__ == "__main__":
    with stand_in():
        main(prog_name="headway")
