"""A family turns a request into prompts, and readouts into scores. It knows nothing of HTTP or batching."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entries, Weight
from headway.config.models import ModelSpec
from headway.errors import CheckpointError, RequestError
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Frame, Size
from headway.media.resize import Sizing
from headway.models.backbone import Backbone
from headway.models.prompt import Floats, Prompt, Run
from headway.schema import explain

Clip = Sequence[Frame]
M = TypeVar("M", bound=BaseModel)


class Query(NamedTuple):
    """What progress is measured toward. A family is given the parts that it `needs`."""

    task: str = ""
    goal: Frame | None = None


class Scores(NamedTuple):
    """A row for each frame."""

    progress: Floats
    success: Floats | None
    logits: Floats
    """The values before they are squashed, in which a golden check sees what a saturated score hides."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls._make(None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True))


Reference = Callable[[Query, Clip], Scores]


class Family(ABC):
    needs: ClassVar[tuple[Literal["task", "goal"], ...]]
    has_success: ClassVar[bool]
    curve: ClassVar[Literal["causal", "scaled", "flat"]] = "causal"
    """`scaled`: its logits are one log-probability, and a clip's progress is that, stretched to run from 0 to 1.
    `flat`: `series` repeats one value for the whole clip."""

    skeleton: nn.Module
    """Every weight, under its name in `entries`. It is built on the meta device."""
    backbone: Backbone
    config: BaseModel
    base: Source | None = None
    """Where the tokenizer and the processor were found. `checkpoint quantize` copies them from there."""

    @abstractmethod
    def __init__(self, source: Source, spec: ModelSpec) -> None:
        """Read the checkpoint's configuration, and refuse what is not understood."""

    @abstractmethod
    def entries(self) -> Entries:
        """The stored weights under the skeleton's names. The loader lays `heads` and `adapter` over them."""

    def documents(self) -> dict[str, dict[str, Any]]:
        """JSON and YAML files that a self-contained copy needs, where the source's and the base's will not do."""
        return {}

    @abstractmethod
    def sizing(self, max_pixels: int) -> Sizing: ...

    def seen_size(self, size: Size, frames: int) -> Size:
        """The size at which the model sees a clip that `sizing` has made."""
        return size

    def pass_pixels(self, tokens: int) -> int | None:
        """The most pixels that one pass of `tokens` can cover, if `series` shows every frame at its `sizing`."""
        return None

    @abstractmethod
    def readout(self, ops: TorchOps, hidden: Tensor) -> Tensor:
        """The device's last work: float32, with a row for each row of `hidden`."""

    @abstractmethod
    def prompts(self, query: Query, clip: Clip) -> list[Prompt]:
        """What `golden` runs."""

    @abstractmethod
    async def series(self, run: Run, query: Query, clip: Clip) -> Scores:
        """Score every frame of a clip."""

    @abstractmethod
    async def finals(self, run: Run, query: Query, clips: Sequence[Clip]) -> Scores:
        """Score the last frame of each clip."""

    async def golden(self, run: Run, query: Query, clip: Clip) -> Scores:
        """What golden checks compare."""
        return await self.series(run, query, clip)

    async def preference(self, run: Run, query: Query, a: Clip, b: Clip) -> float:
        """The probability that `a` makes more progress than `b`."""
        raise RequestError("This model's family cannot compare rollouts. Use a robometer model.", "not_supported")

    @abstractmethod
    def reference(self, weights: Mapping[str, Weight], device: torch.device) -> Reference:
        """`golden` on transformers' own model, over the same tensors.

        It computes in float32, since in bfloat16 its own rounding would count against the engine.
        """


def understood(kind: type[M], fields: Any, file: str) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise CheckpointError(f"{file} describes a variant that Headway does not serve: {explain(error)}.") from None
