"""Low-rank updates, kept beside their base weight."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from headway.checkpoint.weights import FLOATS, Entries, Entry, Packed, Weight, decode_into, decoded, tensors_of
from headway.errors import CheckpointError


@dataclass(eq=False)
class Adapted(Packed):
    """`base + scale * up @ down`. With DoRA, each row of that is then stretched to its length in `magnitude`."""

    base: Weight
    down: Tensor
    up: Tensor
    scale: float
    magnitude: Tensor | None = None

    def __post_init__(self) -> None:
        self.shape, self.dtype = tuple(self.base.shape), torch.float32
        self._gain: Tensor | None = None
        if self.magnitude is not None:
            self._gain = (self.magnitude / decoded(self).norm(dim=1))[:, None]

    def update(self, out: Tensor) -> None:
        """Turn the base's values in `out` into the adapted ones."""
        out.addmm_(self.up.to(out.dtype), self.down.to(out.dtype), alpha=self.scale)
        if self._gain is not None:
            out.mul_(self._gain)

    def decode(self, out: Tensor) -> None:
        decode_into(self.base, out)
        self.update(out)

    def tensors(self) -> dict[str, Tensor]:
        own = {".lora_A": self.down, ".lora_B": self.up, ".lora_magnitude_vector": self.magnitude}
        return tensors_of(self.base) | {suffix: tensor for suffix, tensor in own.items() if tensor is not None}

    def to(self, device: torch.device) -> Self:
        base, down, up = self.base.to(device), self.down.to(device), self.up.to(device)
        magnitude = None if self.magnitude is None else self.magnitude.to(device)
        return replace(self, base=base, down=down, up=up, magnitude=magnitude)


def _build(scale: float, parts: dict[str, Any]) -> Adapted:
    return Adapted(parts[""], parts[".lora_A"], parts[".lora_B"], scale, parts.get(".lora_magnitude_vector"))


def adapted(
    base: Entry, tensors: Entries, layer: str, rank: int, scale: float, dora: bool = False, tag: str = ""
) -> Entry:
    """`base` with the update of `layer`, which is removed from `tensors`. PEFT puts a `tag` in a live model's keys."""
    shapes = {".lora_A": (rank, *base.shape[1:]), ".lora_B": (*base.shape[:1], rank)}
    parts = {}
    for part, shape in (shapes | {".lora_magnitude_vector": base.shape[:1]} if dora else shapes).items():
        key = f"{layer}{part}{tag}.weight" if part in shapes else layer + part
        if key not in tensors:
            raise CheckpointError(f"The adapted layer {layer} is missing its tensor {key}.")
        if (entry := tensors.pop(key)).shape != shape:
            raise CheckpointError(
                f"{key} is misshapen: it is {list(entry.shape)}, and rank {rank} needs {list(shape)}."
            )
        if entry.format not in FLOATS:
            raise CheckpointError(f"{key} is {entry.format}, and an adapter's tensors must be floating point.")
        parts[part] = entry.parts[""]
    return Entry(base.shape, f"{base.format}+lora", parts, partial(_build, scale), f"scale {scale}", base)


def group_lora(entries: Entries, rank: int, alpha: float) -> Entries:
    """Replace the three tensors of each layer that PEFT wrapped by one entry under the plain name."""
    grouped = dict(entries)
    for layer in [key.removesuffix(".base_layer.weight") for key in entries if key.endswith(".base_layer.weight")]:
        base = grouped.pop(f"{layer}.base_layer.weight")
        grouped[f"{layer}.weight"] = adapted(base, grouped, layer, rank, alpha / rank, tag=".default")
    return grouped
