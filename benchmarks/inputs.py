"""Inputs that no cache has seen."""

import io
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from headway.media.frames import Frame, Pixels, Size

_random = np.random.default_rng()
_WORDS = [["push", "move", "put", "pick"], ["the"], ["red", "green", "blue", "yellow"], ["block", "cup", "bowl"]]


def task() -> str:
    """Always as many tokens, so that a compiled baseline is not charged for compiling again."""
    words = " ".join(str(_random.choice(choices)) for choices in _WORDS)
    return f"{words} {_random.integers(1000, 10_000)}"


def pixels(count: int, size: Size) -> Pixels:
    return _random.integers(0, 256, (count, *size, 3), np.uint8)


def frames(count: int, size: Size) -> list[Frame]:
    return [Frame.of(frame) for frame in pixels(count, size)]


def npy(array: Pixels) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def video(path: Path, count: int, size: Size, fps: int = 10, av1: bool = False) -> Path:
    """A pan across a random texture. AV1 has LeRobot's dense keyframes."""
    import av

    height, width = size
    coarse = Image.fromarray(pixels(1, (height // 8, (width + 2 * count) // 8))[0])
    scene = np.asarray(coarse.resize((width + 2 * count, height), Image.Resampling.BICUBIC))
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as file:
        if av1:
            stream = file.add_stream("libsvtav1", Fraction(fps), {"g": "2", "crf": "30", "preset": "12"})
        else:
            stream = file.add_stream("libx264", Fraction(fps), {"preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        for at in range(count):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, 2 * at : 2 * at + width].copy(), "rgb24")))
        file.mux(stream.encode(None))
    return path
