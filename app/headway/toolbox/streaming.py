"""Scores a clip on the CPU with a model that stays on disk: each matrix is read for the op that needs it."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor

from headway.checkpoint.install import assign, derived, linear_weights, on_host, verify
from headway.checkpoint.weights import Entries, Entry, Packed, Weight, by_library, decode_into, rows_of
from headway.engine.golden import Case
from headway.engine.memory import Capacity
from headway.engine.runner import Runner
from headway.kernels.torch_ops import TorchOps
from headway.models.family import Family, Scores
from headway.models.loading import Model
from headway.models.prompt import Floats, Prompt

STEP_TOKENS = 768
"""Each step reads the weights again, and a larger one takes more memory."""


class _OnDisk(Packed):
    def __init__(self, entry: Entry) -> None:
        self.shape, self.dtype, self._map = entry.shape, torch.float32, partial(entry.load, mapped=True)

    def decode(self, out: Tensor) -> None:
        decode_into(self._map(), out)

    def rows(self, ids: Tensor) -> Tensor:
        return rows_of(self._map(), ids)

    def by_library(self) -> Tensor:
        return by_library(self._map())

    def tensors(self) -> dict[str, Tensor]:
        return {"": torch.empty(0)}

    def to(self, device: torch.device) -> Self:
        return self


def streamed(family: Family, entries: Entries, digest: str = "") -> Model:
    """Fills the family's skeleton."""
    verify(skeleton := family.skeleton, entries)
    large, weights = linear_weights(skeleton), dict[str, Weight](derived(skeleton))
    for name, entry in entries.items():
        weights[name] = _OnDisk(entry) if name in large or on_host(skeleton, name) else entry.load()
    for name, weight in weights.items():
        assign(skeleton, name, weight)
    family.backbone.prepare()
    return Model(family, weights, torch.device("cpu"), torch.float32, digest, revision="", quantization="")


@torch.no_grad()
def readouts(model: Model, prompts: Sequence[Prompt]) -> list[list[Floats]]:
    """Through the engine's own scheduler and forward, with just the memory that these prompts need."""
    backbone = model.family.backbone
    sizes = [list(map(backbone.tokens, prompt)) for prompt in prompts]
    step = max(STEP_TOKENS, *map(max, sizes))
    slots = max(step, *map(sum, sizes))
    return Runner(model, TorchOps(), Capacity((step,), slots, slots), None).run_now([prompts])[0]


def score(model: Model, case: Case) -> Scores:
    async def run(prompts: Sequence[Prompt]) -> list[list[Floats]]:
        return readouts(model, prompts)

    return asyncio.run(model.family.golden(run, *case.request(model.family)))
