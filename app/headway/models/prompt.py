"""What a family asks the engine to run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headway.media.frames import Frame

Floats = NDArray[np.float32]
TEXT_SEGMENT = 64


class Segment(NamedTuple):
    """Some tokens, a frame and some more tokens. It is scheduled and cached whole."""

    before: tuple[int, ...] = ()
    frame: Frame | None = None
    after: tuple[int, ...] = ()
    read: bool = False
    """Whether the family's readout is taken at its end."""


Prompt = Sequence[Segment]
Run = Callable[[Sequence[Prompt]], Awaitable[list[list[Floats]]]]
"""Gives, for each prompt, the readout of each segment that is read."""


def text_segments(ids: tuple[int, ...]) -> list[Segment]:
    """Cut text so that any length of it fits any step."""
    return [Segment(ids[at : at + TEXT_SEGMENT]) for at in range(0, len(ids), TEXT_SEGMENT)]
