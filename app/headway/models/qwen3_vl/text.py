"""The causal decoder, over new rows whose earlier keys and values lie in cache slots."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from headway.checkpoint.install import HostEmbedding
from headway.checkpoint.weights import rows_of
from headway.kernels.torch_ops import TorchOps
from headway.models.backbone import MIN_COST, Batch, Pools, Span, attention_tiles, holder, ints, joined
from headway.models.prompt import Segment
from headway.models.qwen3_vl.config import TextConfig
from headway.models.qwen3_vl.rotary import Rotary


@lru_cache(1024)
def _positions(before: int, rows: int, columns: int, after: int) -> tuple[NDArray[np.int32], int]:
    """The (t, h, w) of a segment's tokens from 0, and how far the segment moves the counter."""
    resume = before + max(rows, columns)
    text = np.arange(resume + after, dtype=np.int32)[:, None].repeat(3, 1)
    grid = before + np.indices((1, rows, columns), np.int32).reshape(3, -1).T
    return np.concatenate([text[:before], grid, text[resume:]]), resume + after


class _Layer(nn.Module):
    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        width, inner, bias = config.hidden_size, config.intermediate_size, config.attention_bias
        self.size, eps = config.head_dim, config.rms_norm_eps
        queries, keys = config.num_attention_heads * self.size, config.num_key_value_heads * self.size
        self.input_layernorm, self.post_attention_layernorm = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        self.self_attn = holder(
            q_proj=nn.Linear(width, queries, bias),
            k_proj=nn.Linear(width, keys, bias),
            v_proj=nn.Linear(width, keys, bias),
            o_proj=nn.Linear(queries, width, bias),
            q_norm=nn.RMSNorm(self.size, eps),
            k_norm=nn.RMSNorm(self.size, eps),
        )
        self.mlp = holder(
            gate_proj=nn.Linear(width, inner, False),
            up_proj=nn.Linear(width, inner, False),
            down_proj=nn.Linear(inner, width, False),
        )
        self.key_value = (self.self_attn.k_proj, self.self_attn.v_proj)
        self.gate_up = (self.mlp.gate_proj, self.mlp.up_proj)

    def attend(self, ops: TorchOps, x: Tensor, angles: tuple[Tensor, Tensor], state: Tensor, batch: Batch) -> Tensor:
        own, (keys, values) = self.self_attn, state
        q = ops.linear(x, own.q_proj).view(len(x), -1, self.size)
        k, v = ops.linear(x, *self.key_value).view(len(x), 2, -1, self.size).unbind(1)
        ops.rotate(q, k, v, angles, (own.q_norm, own.k_norm), (keys, values, batch["slots"]))
        return ops.attention(q, keys, values, batch["tiles"], batch["table"])

    def feed(self, ops: TorchOps, x: Tensor) -> Tensor:
        return ops.linear(ops.swiglu(ops.linear(x, *self.gate_up)), self.mlp.down_proj)


class TextModel(nn.Module):
    control: Tensor | None

    def __init__(self, config: TextConfig, factor: int) -> None:
        """`factor` is the side of a token in pixels."""
        super().__init__()
        self.config, self.factor = config, factor
        self.embed_tokens = HostEmbedding(config.vocab_size, config.hidden_size)
        self.rotary_emb = Rotary(config.head_dim, config.rope_parameters.rope_theta)
        self.blocks = [_Layer(config) for _ in range(config.num_hidden_layers)]
        self.layers = nn.ModuleList(self.blocks)
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.register_buffer("control", None)

    def steer(self) -> Tensor:
        self.control = torch.empty(len(self.blocks), self.config.hidden_size, device="meta")
        return self.control

    def prepare(self) -> None:
        """Which of t, h and w each frequency turns with."""
        section = self.config.rope_parameters.mrope_section
        axes = [i % 3 if i < 3 * section[i % 3] else 0 for i in range(self.config.head_dim // 2)]
        self.axes = torch.tensor(axes, device=self.norm.weight.device)

    def _place(self, segment: Segment) -> tuple[NDArray[np.int32], int]:
        height, width = segment.frame.size if segment.frame else (0, 0)
        return _positions(len(segment.before), height // self.factor, width // self.factor, len(segment.after))

    def pack(self, work: Sequence[Span], query_tile: int) -> Batch:
        vocabulary: dict[int, int] = {}
        count = sum(len(slots) for span in work for slots in span.slots[-len(span.features) :])
        words, features = np.zeros((2, count), np.int32)
        positions, new_slots, reads, sequences, row = [], [], [], [], 0
        for span in work:
            first, first_row = len(span.segments) - len(span.features), row
            counter = sum(self._place(segment)[1] for segment in span.segments[:first])
            for segment, slots, picture in zip(span.segments[first:], span.slots[first:], span.features, strict=True):
                middle, end = row + len(segment.before), row + len(slots)
                for at, ids in ((row, segment.before), (end - len(segment.after), segment.after)):
                    words[at : at + len(ids)] = [vocabulary.setdefault(token, len(vocabulary)) for token in ids]
                if picture is not None:
                    features[middle : middle + len(picture)] = picture
                if segment.read:
                    reads.append(end - 1)
                places, advance = self._place(segment)
                positions.append(places + counter)
                new_slots.append(slots)
                counter, row = counter + advance, end
            sequences.append((row - first_row, sum(map(len, span.slots))))
        return {
            "embeddings": rows_of(self.embed_tokens.weight, torch.tensor(list(vocabulary) or [0])),
            "words": torch.from_numpy(words),
            "features": torch.from_numpy(features),
            "positions": joined(positions),
            "slots": joined(new_slots),
            "reads": torch.tensor(reads or [0], dtype=torch.int32),
            "tiles": attention_tiles(sequences, query_tile, causal=True),
            "table": joined([slots for span in work for slots in span.slots]),
        }

    def blank(self, tokens: int, table: int) -> Batch:
        return {
            "embeddings": torch.zeros(tokens, self.config.hidden_size, dtype=self.embed_tokens.weight.dtype),
            "words": ints(tokens),
            "features": ints(tokens),
            "positions": ints(tokens, 3),
            "slots": ints(tokens),
            "reads": ints(tokens // MIN_COST),
            "tiles": ints(tokens // MIN_COST, 4),
            "table": ints(table),
        }

    def forward(self, ops: TorchOps, pools: Pools, batch: Batch) -> Tensor:
        """The hidden states at the rows that are read, after the final norm."""
        features = batch["features"]

        def pictured(level: int, otherwise: Tensor | float) -> Tensor:
            return torch.where(features[:, None] > 0, pools.features[level].index_select(0, features), otherwise)

        x = pictured(0, batch["embeddings"].index_select(0, batch["words"]).to(pools.features.dtype))
        angles, update = self.rotary_emb(batch["positions"].index_select(1, self.axes)), None
        for index, (layer, state) in enumerate(zip(self.blocks, pools.states, strict=True)):
            mixed = layer.attend(ops, ops.norm(x, layer.input_layernorm, update), angles, state, batch)
            if layer is self.blocks[-1]:  # No row depends on another's output from here on.
                x, mixed, features = (rows.index_select(0, batch["reads"]) for rows in (x, mixed, features))
            update = ops.linear(mixed, layer.self_attn.o_proj)
            update = layer.feed(ops, ops.norm(x, layer.post_attention_layernorm, update))
            if index + 1 < len(pools.features):
                update += pictured(index + 1, 0.0)
            if self.control is not None:
                update += self.control[index]
        return ops.norm(x, self.norm, update)
