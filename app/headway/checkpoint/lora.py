"""Low-rank updates, kept beside their base weight."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from headway.checkpoint.weights import Entries, Entry, Packed, Weight, decode_into, decoded, tensors_of
from headway.errors import CheckpointError


@dataclass(eq=False)
class Adapted(Packed):
    """`base + scale * up @ down`."""

    base: Weight
    down: Tensor
    up: Tensor
    scale: float

    def __post_init__(self) -> None:
        self.shape, self.dtype = tuple(self.base.shape), torch.float32

    def update(self, out: Tensor) -> None:
        """Turn the base's values in `out` into the adapted ones."""
        out.addmm_(self.up.to(out.dtype), self.down.to(out.dtype), alpha=self.scale)

    def decode(self, out: Tensor) -> None:
        decode_into(self.base, out)
        self.update(out)

    def tensors(self) -> dict[str, Tensor]:
        scale = torch.tensor(self.scale, dtype=torch.float64)
        return tensors_of(self.base) | {".lora_A": self.down, ".lora_B": self.up, ".lora_scale": scale}

    def to(self, device: torch.device) -> Self:
        return replace(self, base=self.base.to(device), down=self.down.to(device), up=self.up.to(device))


def _load(base: Entry, down: Entry, up: Entry, scale: float) -> Adapted:
    return Adapted(base.load(), decoded(down.load()), decoded(up.load()), scale)


def group_lora(entries: Entries, rank: int, alpha: float) -> Entries:
    """Replace the three tensors of each layer that PEFT wrapped by one entry under the plain name."""
    grouped = dict(entries)
    for layer in [key.removesuffix(".base_layer.weight") for key in entries if key.endswith(".base_layer.weight")]:
        base = grouped.pop(f"{layer}.base_layer.weight")
        parts = []
        for part, shape in {"lora_A": (rank, *base.shape[1:]), "lora_B": (*base.shape[:1], rank)}.items():
            key = f"{layer}.{part}.default.weight"
            if key not in grouped:
                raise CheckpointError(f"The adapted layer {layer} is missing its tensor {key}.")
            if grouped[key].shape != shape:
                raise CheckpointError(
                    f"{key} is misshapen: it is {list(grouped[key].shape)}, and rank {rank} needs {list(shape)}."
                )
            parts.append(grouped.pop(key))
        down, up = parts
        grouped[f"{layer}.weight"] = Entry(
            base.shape,
            f"{base.format}+lora({alpha / rank})",
            base.nbytes + down.nbytes + up.nbytes,
            partial(_load, base, down, up, alpha / rank),
        )
    return grouped
