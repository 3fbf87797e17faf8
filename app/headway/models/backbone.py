"""What the engine needs from a network: two stages over packed rows, and the pools between them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from headway.errors import ConfigError
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Frame, Size
from headway.models.prompt import Segment

Slots = NDArray[np.int32]
Batch = dict[str, Tensor]
Work = TypeVar("Work", contravariant=True)

MIN_COST = 16
"""A segment counts as at least this many tokens, which bounds the tiles and reads in a step of a given size."""


class Pools(NamedTuple):
    """A slot holds one token. Slot 0 takes what padding rows write, and no real row reads it."""

    features: Tensor
    """[levels, slots, width], in the type that the model computes in."""
    states: Tensor
    """[layers, 2, slots, key heads, head size]: keys and values."""


class Picture(NamedTuple):
    frame: Frame
    slots: Slots
    """Of its features."""


class Span(NamedTuple):
    """A prompt up to some segment, whose last `len(features)` segments are to be computed."""

    segments: list[Segment]
    slots: list[Slots]
    features: list[Slots | None]


class Stage(Protocol[Work]):
    def pack(self, work: Sequence[Work], query_tile: int) -> Batch:
        """Lay a step's work out as host tensors. Appending zeros to any of them must change no result."""

    def blank(self, tokens: int, table: int) -> Batch:
        """Zeros that hold any batch of up to `tokens`, whose spans have up to `table` slots in all."""

    def forward(self, ops: TorchOps, pools: Pools, batch: Batch) -> Tensor | None:
        """The device's part. It must not wait for a value or branch on one, so that a graph can hold it."""


class Footprint(NamedTuple):
    """The sizes that memory is planned from."""

    features: tuple[int, int]
    """Levels and width."""
    states: tuple[int, int, int]
    """Layers, key heads and head size."""
    work: int
    """An upper bound on the activations alive at once, in values for each token of a step."""
    quantum: int
    """Steps are padded to a multiple of this."""
    max_slots: int


class Backbone(nn.Module, ABC):
    footprint: Footprint

    @property
    @abstractmethod
    def frame_stage(self) -> Stage[Picture]:
        """Writes each frame's features to its slots."""

    @property
    @abstractmethod
    def span_stage(self) -> Stage[Span]:
        """Gives the hidden state at each segment that is read."""

    @abstractmethod
    def frame_tokens(self, size: Size) -> int: ...

    @abstractmethod
    def filler(self) -> list[Segment]:
        """A prompt of one quantum that leaves no row of either stage as padding."""

    @abstractmethod
    def prepare(self) -> None:
        """Called once the weights are installed."""

    def steer(self) -> Tensor:
        """Add a weight to the skeleton, [layers, width], whose rows are added to the layers' outputs. Returns it."""
        raise ConfigError("This model has no text decoder for a control vector to steer. Remove `control_vector`.")

    def tokens(self, segment: Segment) -> int:
        return (
            len(segment.before) + len(segment.after) + (self.frame_tokens(segment.frame.size) if segment.frame else 0)
        )


def noise_segments(count: int, *shape: int) -> list[Segment]:
    """Frames of this shape, which ends in height, width and 3, each read."""
    frames = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    size = shape[-3], shape[-2]
    return [Segment(frame=Frame(b"%d" % at, size, x.copy), read=True) for at, x in enumerate(frames)]


def ints(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int32)


def joined(parts: Sequence[NDArray[np.generic]]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts))


def attention_tiles(sequences: Iterable[tuple[int, int]], query_tile: int, causal: bool) -> Tensor:
    """Tiles for sequences of (new rows, rows in all) that lie end to end, the slowest tile first."""
    tiles, row, start = [], 0, 0
    for new, total in sequences:
        for at in range(0, new, query_tile):
            rows = min(query_tile, new - at)
            tiles.append((row + at, rows, start, total - new + at + rows if causal else total))
        row, start = row + new, start + total
    return torch.from_numpy(np.array(sorted(tiles, key=lambda tile: -tile[3]), np.int32))


def holder(**members: nn.Module | tuple[int, ...]) -> Any:
    """Gives modules, and tensors of the given shapes, the names that checkpoints store them under."""
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member if isinstance(member, nn.Module) else nn.Parameter(torch.empty(member)))
    return module
