"""DINOv2: each frame to its patch features."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel, PositiveFloat, PositiveInt
from torch import Tensor, nn

from headway.kernels.torch_ops import TorchOps, join
from headway.media.frames import Size
from headway.models.backbone import (
    Backbone,
    Batch,
    Footprint,
    Picture,
    Pools,
    Span,
    attention_tiles,
    holder,
    ints,
    joined,
    noise_segments,
)
from headway.models.prompt import Segment

SIDE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Config(BaseModel):
    model_type: Literal["dinov2"]
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    mlp_ratio: PositiveInt = 4
    image_size: PositiveInt
    patch_size: Literal[14, 16]
    layer_norm_eps: PositiveFloat = 1e-6
    qkv_bias: bool = True
    num_channels: Literal[3] = 3
    hidden_act: Literal["gelu"] = "gelu"
    use_swiglu_ffn: Literal[False] = False


class _Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.hidden_size * config.mlp_ratio
        self.heads = config.num_attention_heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, config.layer_norm_eps) for _ in range(2))
        self.qkv = query, key, value = [nn.Linear(width, width, config.qkv_bias) for _ in range(3)]
        self.attention = holder(
            attention=holder(query=query, key=key, value=value), output=holder(dense=nn.Linear(width, width))
        )
        self.mlp = holder(fc1=nn.Linear(width, inner), fc2=nn.Linear(inner, width))
        self.layer_scale1, self.layer_scale2 = holder(lambda1=(width,)), holder(lambda1=(width,))

    def forward(self, ops: TorchOps, x: Tensor, update: Tensor | None, tiles: Tensor) -> Tensor:
        q, k, v = ops.linear(ops.norm(x, self.norm1, update), *self.qkv).view(len(x), 3, self.heads, -1).unbind(1)
        update = ops.linear(ops.attention(q, k, v, tiles, None), self.attention.output.dense)
        inner = F.gelu(ops.linear(ops.norm(x, self.norm2, update.mul_(self.layer_scale1.lambda1)), self.mlp.fc1))
        return ops.linear(inner, self.mlp.fc2).mul_(self.layer_scale2.lambda1)


class _Lookup:
    """No frame depends on another, so the second stage only hands out features: [frames, patches, width]."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def pack(self, work: Sequence[Span], query_tile: int) -> Batch:
        return {"features": joined([slots[None, 1:] for span in work for slots in span.features if slots is not None])}

    def blank(self, tokens: int, table: int) -> Batch:
        return {"features": ints(tokens // self.rows, self.rows - 1)}

    def forward(self, ops: TorchOps, pools: Pools, batch: Batch) -> Tensor:
        return pools.features[0].index_select(0, batch["features"].flatten()).unflatten(0, batch["features"].shape)


class Dinov2(Backbone):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.patch = config.hidden_size, config.patch_size
        self.grid = SIDE // self.patch
        self.rows = 1 + self.grid**2  # The class token comes first.
        self.embeddings = holder(
            cls_token=(1, 1, width),
            position_embeddings=(1, 1 + (config.image_size // self.patch) ** 2, width),
            patch_embeddings=holder(projection=nn.Conv2d(3, width, self.patch)),
        )
        self.blocks = [_Layer(config) for _ in range(config.num_hidden_layers)]
        self.encoder = holder(layer=nn.ModuleList(self.blocks))
        self.layernorm = nn.LayerNorm(width, config.layer_norm_eps)
        work = (2 * config.mlp_ratio + 10) * width + 15 * self.patch**2
        self.footprint = Footprint((1, width), (0, 0, 0), work, quantum=self.rows, max_slots=128 * self.rows)

    @property
    def frame_stage(self) -> "Dinov2":
        return self

    @property
    def span_stage(self) -> _Lookup:
        return _Lookup(self.rows)

    def frame_tokens(self, size: Size) -> int:
        return self.rows

    def filler(self) -> list[Segment]:
        return noise_segments(1, SIDE, SIDE, 3)

    def prepare(self) -> None:
        for layer in self.blocks:
            join(*layer.qkv)
        learned = self.embeddings.position_embeddings[0].float()
        square = learned[1:].T.unflatten(1, (math.isqrt(len(learned)), -1))
        resized = F.interpolate(square[None], (self.grid, self.grid), mode="bicubic", align_corners=False)
        self.positions = torch.cat([learned[:1], resized[0].flatten(1).T])
        self.mean, self.deviation = torch.tensor([MEAN, DEVIATION], device=learned.device)

    def pack(self, work: Sequence[Picture], query_tile: int) -> Batch:
        pixels = np.zeros((len(work), self.rows, self.patch, self.patch * 3), np.uint8)
        for (frame, _), part in zip(work, pixels, strict=True):
            patches = frame.pixels().reshape(self.grid, self.patch, self.grid, -1).swapaxes(1, 2)
            part[1:].reshape(patches.shape)[:] = patches
        return {
            "pixels": torch.from_numpy(pixels).view(len(work) * self.rows, -1, 3),
            "slots": joined([slots for _, slots in work]),
            "tiles": attention_tiles([(self.rows, self.rows)] * len(work), query_tile, causal=False),
        }

    def blank(self, tokens: int, table: int) -> Batch:
        return {
            "pixels": torch.zeros(tokens, self.patch**2, 3, dtype=torch.uint8),
            "slots": ints(tokens),
            "tiles": ints(tokens // 32, 4),
        }

    def forward(self, ops: TorchOps, pools: Pools, batch: Batch) -> None:
        patches = batch["pixels"].float().div_(255).sub_(self.mean).div_(self.deviation).to(pools.features.dtype)
        x, update = ops.linear(patches.transpose(1, 2).flatten(1), self.embeddings.patch_embeddings.projection), None
        frames = x.view(-1, self.rows, x.shape[1])
        frames[:, :1] = self.embeddings.cls_token
        frames += self.positions
        for layer in self.blocks:
            update = layer(ops, x, update, batch["tiles"])
        pools.features[0].index_copy_(0, batch["slots"].long(), ops.norm(x, self.layernorm, update))
