"""Inputs that no cache has seen."""

import io

import numpy as np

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
