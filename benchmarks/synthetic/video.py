"""Videos in which no two frames are alike."""

import os
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from headway.media.frames import Pixels, Size

FPS = 30
AV1 = {"g": "2", "crf": "30", "preset": "12"}
"""LeRobot's settings."""


def pan(length: int, size: Size, seed: int | list[int] | None = None) -> Iterator[Pixels]:
    """Across a random texture, which with no `seed` is a new one."""
    height, width = size
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 16, (width + length) // 16, 3), np.uint8)
    scene = np.asarray(Image.fromarray(coarse).resize((width + length, height), Image.Resampling.BICUBIC))
    return (scene[:, at : at + width].copy() for at in range(length))


def write_video(
    path: Path,
    frames: Iterable[Pixels],
    size: Size,
    codec: str = "libsvtav1",
    options: Mapping[str, str] = AV1,
    laps: int = 1,
    fps: int = FPS,
) -> Path:
    """The frames are encoded once, and stored `laps` times over."""
    os.environ.setdefault("SVT_LOG", "1")  # Errors only.
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options={"movflags": "faststart"}) as file:
        stream = file.add_stream(codec, fps, dict(options))
        assert isinstance(stream, av.VideoStream)
        (stream.height, stream.width), stream.pix_fmt = size, "yuv420p"
        lap = [packet for pixels in frames for packet in stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24"))]
        lap += stream.encode(None)
        for shift in range(0, laps * len(lap), len(lap)):
            for packet in lap:
                assert packet.pts is not None and packet.dts is not None
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.is_keyframe = stream, Fraction(1, fps), packet.is_keyframe
                copy.pts, copy.dts, copy.duration = packet.pts + shift, packet.dts + shift, 1
                file.mux(copy)
    return path


def rollout(path: Path, length: int = 32, size: Size = (240, 240), fps: int = 10) -> Path:
    """New H.264. By default it is like the authors' clips, and samples to 10 frames."""
    return write_video(path, pan(length, size), size, "libx264", {"preset": "veryfast"}, fps=fps)
