"""Rotary frequencies."""

import torch
from torch import Tensor

from headway.checkpoint.install import Derived


class Rotary(Derived):
    inv_freq: Tensor

    def __init__(self, size: int, theta: float) -> None:
        super().__init__()
        self.size, self.theta = size, theta
        self.register_buffer("inv_freq", torch.empty(size // 2))

    def derive(self) -> dict[str, Tensor]:
        return {"inv_freq": 1.0 / self.theta ** (torch.arange(0, self.size, 2, dtype=torch.float32) / self.size)}

    def forward(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Cosine and sine for each row of `positions`, whose last axis broadcasts over the frequencies."""
        angles = (positions.float() * self.inv_freq.float()).flatten(1)
        return angles.cos(), angles.sin()
