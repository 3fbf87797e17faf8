"""The vision tower: frames to features, with attention inside each frame only."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from headway.kernels.torch_ops import TorchOps
from headway.models.backbone import MIN_COST, Batch, Picture, Pools, attention_tiles, holder, ints, joined
from headway.models.qwen3_vl.config import VisionConfig
from headway.models.qwen3_vl.rotary import Rotary


@lru_cache(64)
def _grid(rows: int, columns: int, merge: int, side: int) -> dict[str, NDArray[np.generic]]:
    """For each patch, block by block: its row and column, and its bilinear share of four learned positions."""
    places = np.indices((rows, columns), np.int32).reshape(2, rows // merge, merge, columns // merge, merge)
    places = places.transpose(1, 3, 2, 4, 0).reshape(-1, 2)
    near, share = [], []
    for axis, count in enumerate((rows, columns)):
        exact = torch.linspace(0, side - 1, count).numpy()[places[:, axis]]
        low = np.floor(exact)
        near.append(np.stack([low, np.minimum(low + 1, side - 1)], 1).astype(np.int32))
        share.append(np.stack([1 - (exact - low), exact - low], 1))
    return {
        "places": places,
        "corners": (near[0][:, :, None] * side + near[1][:, None]).reshape(-1, 4),
        "shares": (share[0][:, :, None] * share[1][:, None]).reshape(-1, 4),
    }


class _Block(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width, inner, self.heads = config.hidden_size, config.intermediate_size, config.num_heads
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.attn = holder(qkv=nn.Linear(width, 3 * width), proj=nn.Linear(width, width))
        self.mlp = holder(linear_fc1=nn.Linear(width, inner), linear_fc2=nn.Linear(inner, width))

    def attend(self, ops: TorchOps, x: Tensor, angles: tuple[Tensor, Tensor], tiles: Tensor) -> Tensor:
        q, k, v = ops.linear(x, self.attn.qkv).view(len(x), 3, self.heads, -1).unbind(1)
        ops.rotate(q, k, v, angles)
        return ops.linear(ops.attention(q, k, v, tiles, None), self.attn.proj)

    def feed(self, ops: TorchOps, x: Tensor) -> Tensor:
        return ops.linear(F.gelu(ops.linear(x, self.mlp.linear_fc1), approximate="tanh"), self.mlp.linear_fc2)


class _Merger(nn.Module):
    """Joins each block of patches into one token."""

    def __init__(self, config: VisionConfig, join_first: bool) -> None:
        super().__init__()
        width = config.hidden_size * config.spatial_merge_size**2
        self.norm = nn.LayerNorm(width if join_first else config.hidden_size, 1e-6)
        self.linear_fc1, self.linear_fc2 = nn.Linear(width, width), nn.Linear(width, config.out_hidden_size)

    def forward(self, ops: TorchOps, x: Tensor) -> Tensor:
        x = ops.norm(x.view(-1, *self.norm.normalized_shape), self.norm).view(-1, self.linear_fc1.in_features)
        return ops.linear(F.gelu(ops.linear(x, self.linear_fc1)), self.linear_fc2)


class VisionModel(nn.Module):
    def __init__(self, config: VisionConfig, pictures: int) -> None:
        super().__init__()
        self.pictures = pictures
        self.config, width, patch = config, config.hidden_size, config.patch_size
        self.patch_embed = holder(proj=nn.Conv3d(3, width, (config.temporal_patch_size, patch, patch)))
        self.pos_embed = holder(weight=(config.num_position_embeddings, width))
        self.rotary_emb = Rotary(width // config.num_heads // 2, 10_000.0)
        self.layers = [_Block(config) for _ in range(config.depth)]
        self.blocks = nn.ModuleList(self.layers)
        self.merger = _Merger(config, join_first=False)
        self.deepstack_merger_list = nn.ModuleList(_Merger(config, True) for _ in config.deepstack_visual_indexes)

    def pack(self, work: Sequence[Picture], query_tile: int) -> Batch:
        patch, merge = self.config.patch_size, self.config.spatial_merge_size
        side = math.isqrt(self.config.num_position_embeddings)
        grids = [_grid(frame.size[0] // patch, frame.size[1] // patch, merge, side) for frame, _ in work]
        counts = [len(grid["places"]) for grid in grids]
        # Bytes travel, in runs of a patch's width; the device reorders and normalises them.
        pixels = np.empty((sum(counts), self.pictures, patch * patch, 3), np.uint8)
        for (frame, _), part in zip(work, np.split(pixels, np.cumsum(counts)[:-1]), strict=True):
            across = frame.size[1] // (patch * merge)
            blocks = frame.pixels().reshape(self.pictures, -1, merge, patch, across, merge, patch * 3)
            blocks = blocks.transpose(1, 4, 2, 5, 0, 3, 6)
            part.reshape(blocks.shape)[:] = blocks
        return {name: joined([grid[name] for grid in grids]) for name in grids[0]} | {
            "pixels": torch.from_numpy(pixels),
            "slots": joined([slots for _, slots in work]),
            "tiles": attention_tiles(((count, count) for count in counts), query_tile, causal=False),
        }

    def blank(self, tokens: int, table: int) -> Batch:
        patches = tokens * self.config.spatial_merge_size**2
        return {
            "places": ints(patches, 2),
            "corners": ints(patches, 4),
            "shares": torch.zeros(patches, 4),
            "pixels": torch.zeros(patches, self.pictures, self.config.patch_size**2, 3, dtype=torch.uint8),
            "slots": ints(tokens),
            "tiles": ints(patches // 64 + tokens // MIN_COST, 4),
        }

    def _embed(self, ops: TorchOps, batch: Batch, dtype: torch.dtype) -> Tensor:
        pixels, corners, shares = batch["pixels"], batch["corners"], batch["shares"]
        patches = pixels.float().div_(255).sub_(0.5).div_(0.5).to(dtype).permute(0, 3, 1, 2)
        # A still frame fills every time slot of its patch.
        patches = patches.expand(-1, -1, self.config.temporal_patch_size, -1).reshape(len(pixels), -1)
        table = self.pos_embed.weight
        position = table.index_select(0, corners[:, 0]) * shares[:, :1]
        for corner in range(1, 4):
            position += table.index_select(0, corners[:, corner]) * shares[:, corner, None]
        return ops.linear(patches, self.patch_embed.proj).add_(position.to(dtype))

    def forward(self, ops: TorchOps, pools: Pools, batch: Batch) -> None:
        x, update = self._embed(ops, batch, pools.features.dtype), None
        angles, slots = self.rotary_emb(batch["places"][:, :, None]), batch["slots"].long()
        taps = self.config.deepstack_visual_indexes
        for index, block in enumerate(self.layers):
            update = block.attend(ops, ops.norm(x, block.norm1, update), angles, batch["tiles"])
            update = block.feed(ops, ops.norm(x, block.norm2, update))
            if index in taps:
                level = taps.index(index)
                pools.features[1 + level].index_copy_(0, slots, self.deepstack_merger_list[level](ops, x + update))
        assert update is not None
        pools.features[0].index_copy_(0, slots, self.merger(ops, x + update))
