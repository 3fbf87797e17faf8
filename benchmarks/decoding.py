"""Bytes to resized and named frames, as the server does it, against the libraries alone.

`bare` is PyAV decoding the chosen frames to RGB in this process, `numpy.load`, or Pillow opening the images. `floor`
adds Pillow's resize, which the authors' numbers need, and the SHA-256 by which the caches know a frame. Both are told
which frames to take, and check nothing.
"""

import asyncio
import hashlib
import io
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.measure import HEADWAY, Bench, Row
from benchmarks.synthetic.video import FPS, pan, write_video
from headway.config.settings import MediaLimits
from headway.media.clip import Clip
from headway.media.decoders import Decoders
from headway.media.frames import Frame, Pixels, Size, size_of
from headway.media.resize import GridSizing, resize
from headway.media.stills import read_frames, read_still
from headway.media.video import sample_video
from headway.schema import ProgressOptions

LIMITS, DEFAULT, DENSE = MediaLimits(), ProgressOptions(), ProgressOptions(mode="prefix")
SIZING = GridSizing(32, DEFAULT.max_pixels)
LONG_SECONDS = 0.25
H264 = "libx264", {"preset": "veryfast", "x264-params": "scenecut=0"}
HEVC = "libx265", {"preset": "ultrafast", "x265-params": "scenecut=0:log-level=none"}
AV1 = "libsvtav1", {"preset": "12", "crf": "30"}
LEROBOT = "libsvtav1", {**AV1[1], "g": "2"}


class Case(NamedTuple):
    own: Callable[[], Awaitable[object]]
    bare: Callable[[], Iterator[Pixels]]


def sample(options: ProgressOptions, path: Path) -> Clip:
    with path.open("rb") as file:
        return sample_video(file, options, GridSizing(32, options.max_pixels), LIMITS, lambda index, pixels: None)


def _bare_video(path: Path, indices: Sequence[int], keyframes_every: int) -> Iterator[Pixels]:
    """On all cores, seeking wherever a keyframe lies between one chosen frame and the next."""
    with av.open(path) as file:
        stream = file.streams.video[0]
        assert stream.time_base
        stream.thread_type, ticks, at = "AUTO", round(1 / (FPS * stream.time_base)), 0
        frames = file.decode(stream)
        for index in indices:
            if index - index % keyframes_every > at + 1:
                file.seek(index * ticks, stream=stream)
                frames = file.decode(stream)
            frame, at = next(frame for frame in frames if frame.pts == index * ticks), index
            yield np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)


def _stills(kind: str, count: int, size: Size) -> Case:
    """A clip as one .npy or an image for each frame. A single frame is read as a stream's is."""
    if kind == "npy":
        files = [inputs.npy(inputs.pixels(count, size))]
    else:
        files = []
        for pixels in pan(count, size):
            Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=90, compress_level=1)
            files.append(file.getvalue())

    def own() -> object:
        if count > 1:
            return read_frames(list(map(io.BytesIO, files)), DEFAULT, SIZING, LIMITS)
        pixels = read_still(io.BytesIO(files[0]), "rgb", LIMITS)
        return Frame.of(resize(pixels, SIZING(size_of(pixels))))

    def bare() -> Iterator[Pixels]:
        for file in map(io.BytesIO, files):
            yield from np.load(file) if kind == "npy" else [np.asarray(Image.open(file))]

    return Case(partial(asyncio.to_thread, own), bare)


def _together(*cases: Case) -> Case:
    return Case(
        lambda: asyncio.gather(*(case.own() for case in cases)),
        lambda: (pixels for case in cases for pixels in case.bare()),
    )


def _cases(folder: Path, decoders: Decoders) -> Iterator[tuple[str, Case]]:
    def video(
        codec: tuple[str, dict[str, str]], size: Size, count: int, laps: int = 1, options: ProgressOptions = DEFAULT
    ) -> Case:
        path = folder / f"{codec[0]}-{size[0]}-{count}-{laps}.mp4"
        write_video(path, pan(count, size), size, codec[0], {"g": str(count), **codec[1]}, laps)

        async def own() -> Clip:
            with path.open("rb") as file:
                return await decoders.read_video(file, options, SIZING)

        return Case(own, partial(_bare_video, path, sample(options, path).indices, int(codec[1].get("g", count))))

    yield "H.264, 3 s of 240x320", (short := video(H264, (240, 320), 90))
    yield "H.264, 3 s of 486x646", (odd := video(H264, (486, 646), 90))
    yield "H.264, 2 s of 4K", video(H264, (2160, 3840), 15, 4)
    yield "H.264, ten minutes of 360x640, GOP 250", video(H264, (360, 640), 250, 72)
    yield "H.264, ten minutes of 360x640, GOP 10", video(H264, (360, 640), 10, 1800)
    yield "HEVC, a minute of 360x640, GOP 120", video(HEVC, (360, 640), 120, 15)
    yield "AV1, a minute of 360x640, GOP 120", video(AV1, (360, 640), 120, 15)
    yield "AV1, ten minutes of 480x640, GOP 2", video(LEROBOT, (480, 640), 20, 900)
    yield "AV1, a minute of 480x640 at 3 fps, GOP 2", video(LEROBOT, (480, 640), 20, 90, DENSE)
    yield "32 clips of 3 s at once", _together(*[short] * 32)
    yield "16 JPEGs of 720x1280", (jpegs := _stills("JPEG", 16, (720, 1280)))
    yield "16 PNGs of 480x640", _stills("PNG", 16, (480, 640))
    yield ".npy, 10 frames of 256x256", _stills("npy", 10, (256, 256))
    yield ".npy, 16 frames of 480x640", (array := _stills("npy", 16, (480, 640)))
    yield ".npy, 16 frames of 483x645", _stills("npy", 16, (483, 645))
    yield "a stream's frame, .npy of 480x640", _stills("npy", 1, (480, 640))
    yield "a stream's frame, JPEG of 480x640", (frame := _stills("JPEG", 1, (480, 640)))
    yield "a stream's frame, JPEG of 1080x1920", _stills("JPEG", 1, (1080, 1920))
    yield "a mix of 12 videos, images and arrays at once", _together(*[short, short, odd, jpegs, array, frame] * 2)


def rows(bench: Bench) -> Iterator[Row]:
    async def own(case: Case) -> None:
        await case.own()

    def floor(case: Case) -> None:
        for pixels in case.bare():
            if size_of(pixels) != (size := SIZING(size_of(pixels))):
                pixels = np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BICUBIC))
            hashlib.sha256(np.ascontiguousarray(pixels).data)

    with closing(Decoders(LIMITS)) as decoders, asyncio.Runner() as runner:
        ways: dict[str, Callable[[Case], object]] = {
            HEADWAY: lambda case: runner.run(own(case)),
            "floor": floor,
            "bare": lambda case: sum(1 for _ in case.bare()),
        }
        for name, case in _cases(bench.scratch, decoders):
            began = time.perf_counter()
            floor(case)
            long = time.perf_counter() - began > LONG_SECONDS
            ways[HEADWAY](case)  # which starts as many decoder processes as it needs
            yield Row(name, {way: bench.milliseconds(partial(Case, *case), run, long) for way, run in ways.items()})
