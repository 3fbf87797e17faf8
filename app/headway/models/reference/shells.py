"""Put the engine's tensors into a transformers model that was built on the meta device, copying none."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import PreTrainedModel

from headway.checkpoint.bnb import Bnb4Bit, bitsandbytes
from headway.checkpoint.lora import Adapted
from headway.checkpoint.weights import Packed, Weight, by_library, decoded
from headway.errors import CheckpointError


class _Widen(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, stored: Tensor) -> Tensor:
        return stored.to(self.dtype)


class _Decoding(nn.Module):
    """A Linear over a weight in any format."""

    def __init__(self, weight: Weight, bias: Tensor | None) -> None:
        super().__init__()
        self.stored, self.offset = weight, bias

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(
            x, by_library(self.stored).to(x), None if self.offset is None else self.offset.to(x)
        )


class _Unmerged(nn.Module):
    """A LoRA or DoRA layer as PEFT runs it. `base` has no bias, which DoRA does not stretch."""

    def __init__(self, base: nn.Module, weight: Adapted, bias: Tensor | None) -> None:
        super().__init__()
        self.base, self.stored, self.offset = base, weight, bias

    def forward(self, x: Tensor) -> Tensor:
        down, up, scale = self.stored.down, self.stored.up, self.stored.scale
        y = self.base(x) + x.to(down.dtype) @ down.T @ up.T * scale
        if self.stored.magnitude is not None:
            y = y * self.stored.magnitude / (by_library(self.stored.base).float() + up @ down * scale).norm(dim=1)
        return (y if self.offset is None else y + self.offset).to(x.dtype)


def _linear(weight: Weight, bias: Tensor | None, device: torch.device, dtype: torch.dtype) -> nn.Module:
    if isinstance(weight, Adapted):
        return _Unmerged(_linear(weight.base, None, device, dtype), weight, bias)
    if not isinstance(weight, Bnb4Bit):
        return _Decoding(weight, bias)
    layers, (rows, width) = bitsandbytes().nn, weight.shape
    shell = layers.Linear4bit(width, rows, False, dtype, quant_type=weight.state.quant_type, device="meta")
    state = {suffix[1:]: tensor for suffix, tensor in weight.stored.items() if suffix}
    shell.weight = layers.Params4bit.from_prequantized(weight.stored[""], state, device=device, module=shell)
    shell.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    shell.support_avx512bf16_for_cpu = False  # That kernel repacks the weights, which are the engine's too.
    return shell


def under(prefix: str, weights: Mapping[str, Weight]) -> dict[str, Weight]:
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def fill(
    model: nn.Module, weights: Mapping[str, Weight], device: torch.device, dtype: torch.dtype = torch.float32
) -> None:
    """Give `model` each of its parameters. One that is stored in another type is converted at each use."""
    if missing := [name for name, _ in model.named_parameters() if name not in weights]:
        raise CheckpointError(f"This version of transformers wants a tensor that Headway lacks: {missing[0]}.")
    for path, module in list(model.named_modules()):
        prefix = f"{path}." if path else ""
        own = {leaf: weights[prefix + leaf] for leaf, _ in module.named_parameters(recurse=False)}
        if isinstance(own.get("weight"), Packed):
            bias = decoded(own["bias"]) if "bias" in own else None
            model.set_submodule(path, _linear(own["weight"], bias, device, dtype))
            continue
        for leaf, tensor in own.items():
            setattr(module, leaf, nn.Parameter(decoded(tensor), requires_grad=False))
            if tensor.dtype != dtype:
                parametrize.register_parametrization(module, leaf, _Widen(dtype), unsafe=True)
    for module in model.modules():
        if isinstance(module, PreTrainedModel):  # It rounds its inputs to the type of its first parameter.
            module.register_parameter("computes_in", nn.Parameter(torch.empty(0, dtype=dtype, device=device)))
    model.eval()
