"""One layer's MLP or mixture of experts, run from decoded weights or through the serving ops."""

import re
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headway.checkpoint.install import assign
from headway.checkpoint.names import layer_of
from headway.checkpoint.weights import Entries, Weight, by_library, decoded
from headway.errors import CheckpointError
from headway.kernels.torch_ops import TorchOps

GATED, PLAIN = ("gate_proj", "up_proj", "down_proj"), ("fc1", "fc2")
ROUTER = "gate.weight"
Projection = tuple[Weight, Tensor | None]
Mlp = Callable[[Tensor, list[Projection]], Tensor]
Routing = tuple[Tensor, Tensor]
"""For each token, its experts' shares and their numbers."""


def from_decoded(x: Tensor, projections: list[Projection]) -> Tensor:
    """In float32, with the format's own library, and none of the engine's code."""

    def linear(x: Tensor, weight: Weight, bias: Tensor | None) -> Tensor:
        return F.linear(x, by_library(weight).float(), bias)

    first, *up = (linear(x, *projection) for projection in projections[:-1])
    return linear(F.silu(first) * up[0] if up else F.gelu(first), *projections[-1])


def _served(
    ops: TorchOps, device: torch.device, dtype: torch.dtype, x: Tensor, projections: list[Projection]
) -> Tensor:
    layers = [nn.Linear(1, 1, bias is not None, "meta") for _, bias in projections]
    for layer, (weight, bias) in zip(layers, projections, strict=True):
        assign(layer, "weight", weight.to(device))
        if bias is not None:
            assign(layer, "bias", bias.to(device))
    inner = ops.linear(x.to(device, dtype), *layers[:-1])
    return ops.linear(ops.swiglu(inner) if len(layers) == len(GATED) else F.gelu(inner), layers[-1]).float().cpu()


def through(ops: TorchOps, device: torch.device, dtype: torch.dtype) -> Mlp:
    return partial(_served, ops, device, dtype)


class FeedForward:
    def __init__(self, entries: Entries, layer: int, side: str) -> None:
        """`entries` have common names and one entry for each expert. `side` names them in errors."""
        inside = (name for name in entries if layer_of(name) == layer and ".mlp." in name)
        self.entries = {name.partition(".mlp.")[2]: entries[name] for name in inside}
        if not self.entries:
            raise CheckpointError(f"{side} has no MLP in layer {layer}.")
        self.routed = any(name.startswith("experts.") for name in self.entries)
        self.projections = PLAIN if "fc1.weight" in self.entries or "fc2.weight" in self.entries else GATED
        known = rf"{ROUTER}|(experts\.\d+\.)?({'|'.join(self.projections)})\.(weight|bias)"
        if other := [name for name in self.entries if not re.fullmatch(known, name)]:
            raise CheckpointError(
                f"Layer {layer} of {side} has mlp.{other[0]}. --layer runs plain MLPs, and experts under a softmax "
                "router with no shared expert. Leave it out to compare the weights."
            )
        count = self.entries[ROUTER].shape[0] if ROUTER in self.entries else 0
        self.experts = [f"experts.{expert}." for expert in range(count)] if self.routed else [""]
        wanted = [f"{expert}{part}.weight" for expert in self.experts for part in self.projections]
        absent = [name for name in [ROUTER] * self.routed + wanted if name not in self.entries]
        self.faults = [f"{side} is missing mlp.{name} in layer {layer}" for name in absent]
        """With any of these it cannot run."""
        if not absent:
            self.width = self.entries[wanted[0]].shape[-1]
            self.faults = [
                f"{side} has a misshapen mlp.{x}* in layer {layer}" for x in self.experts if not self._fits(x)
            ]

    def _fits(self, expert: str) -> bool:
        *ups, down = (self.entries[f"{expert}{part}.weight"].shape for part in self.projections)
        return down[:1] == (self.width,) and all(up == down[::-1] for up in ups)

    def route(self, x: Tensor, top_k: int) -> Routing:
        if not self.routed:
            return torch.ones(len(x), 1), torch.zeros(len(x), 1)
        logits = F.linear(x, decoded(self.entries[ROUTER].load(), torch.float32))
        best, chosen = logits.topk(min(top_k, len(self.experts)))
        return best.softmax(1), chosen

    def _projection(self, name: str) -> Projection:
        bias = self.entries.get(f"{name}.bias")
        return self.entries[f"{name}.weight"].load(mapped=True), decoded(bias.load(), torch.float32) if bias else None

    def run(self, x: Tensor, routing: Routing, mlp: Mlp) -> Tensor:
        """One expert is in memory at a time."""
        out, (shares, chosen) = torch.zeros_like(x), routing
        for number, expert in enumerate(self.experts):
            tokens, places = (chosen == number).nonzero(as_tuple=True)
            if len(tokens):
                projections = [self._projection(expert + part) for part in self.projections]
                out[tokens] += mlp(x[tokens], projections) * shares[tokens, places, None]
        return out
