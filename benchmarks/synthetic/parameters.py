"""Every parameter of a Robometer model: its name, its size, and the distribution that it is drawn from.

Each Linear keeps its input's scale, times a gain. Residual branches shrink with depth, so a deep model amplifies
rounding no more than a shallow one. Embeddings are small beside attention's output, so that a readout token's state
comes from its context and not from the token itself.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.synthetic.shapes import MERGE, PATCH, POSITIONS, PROGRESS_BINS, TIME_SLOTS, Shape


@dataclass(frozen=True)
class Parameter:
    name: str
    size: tuple[int, ...]
    std: float
    mean: float = 0.0
    packed: bool = False
    """Whether the NF4 layout packs it: the same layers as in Robometer-4B, whatever their size here."""

    @property
    def count(self) -> int:
        return math.prod(self.size)


def parameters(shape: Shape) -> Iterator[Parameter]:
    yield from _text("model.language_model", shape)
    yield from _vision("model.visual", shape)
    for head, outputs in (("progress_head", PROGRESS_BINS), ("success_head", 1), ("preference_head", 1)):
        yield from _linear(f"{head}.0", shape.hidden, shape.hidden // 2)
        yield from _norm(f"{head}.1", shape.hidden // 2)
        yield from _linear(f"{head}.4", shape.hidden // 2, outputs, gain=1.0 if outputs == 1 else 2.0)
    yield from _linear("frame_pool_attn", shape.hidden, 1, bias=False)


def _text(root: str, shape: Shape) -> Iterator[Parameter]:
    hidden, queries, keys = shape.hidden, shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    branch = shape.layers**-0.5
    yield Parameter(f"{root}.embed_tokens.weight", (shape.vocab_size, hidden), std=0.3)
    for index in range(shape.layers):
        layer = f"{root}.layers.{index}"
        attention, mlp = f"{layer}.self_attn", f"{layer}.mlp"
        yield from _norm(f"{layer}.input_layernorm", hidden, bias=False)
        yield from _linear(f"{attention}.q_proj", hidden, queries, bias=False, packed=True)
        yield from _linear(f"{attention}.k_proj", hidden, keys, bias=False)
        yield from _linear(f"{attention}.v_proj", hidden, keys, bias=False)
        yield from _linear(f"{attention}.o_proj", queries, hidden, gain=2 * branch, bias=False, packed=True)
        # Above 1, to sharpen attention: a flat average would hardly depend on positions.
        yield from _norm(f"{attention}.q_norm", shape.head_dim, mean=1.35, bias=False)
        yield from _norm(f"{attention}.k_norm", shape.head_dim, mean=1.35, bias=False)
        yield from _norm(f"{layer}.post_attention_layernorm", hidden, bias=False)
        yield from _linear(f"{mlp}.gate_proj", hidden, shape.intermediate, bias=False, packed=True)
        yield from _linear(f"{mlp}.up_proj", hidden, shape.intermediate, bias=False, packed=True)
        yield from _linear(f"{mlp}.down_proj", shape.intermediate, hidden, gain=branch, bias=False, packed=True)
    yield from _norm(f"{root}.norm", hidden, bias=False)


def _vision(root: str, shape: Shape) -> Iterator[Parameter]:
    hidden, joined = shape.vision_hidden, shape.vision_hidden * MERGE**2
    branch = shape.vision_depth**-0.5
    patch = (3, TIME_SLOTS, PATCH, PATCH)
    yield Parameter(f"{root}.patch_embed.proj.weight", (hidden, *patch), std=math.prod(patch) ** -0.5)
    yield _bias(f"{root}.patch_embed.proj", hidden)
    yield Parameter(f"{root}.pos_embed.weight", (POSITIONS, hidden), std=0.3)
    for index in range(shape.vision_depth):
        block = f"{root}.blocks.{index}"
        yield from _norm(f"{block}.norm1", hidden)
        yield from _linear(f"{block}.attn.qkv", hidden, 3 * hidden, gain=1.5)
        yield from _linear(f"{block}.attn.proj", hidden, hidden, gain=branch)
        yield from _norm(f"{block}.norm2", hidden)
        yield from _linear(f"{block}.mlp.linear_fc1", hidden, shape.vision_intermediate, packed=True)
        yield from _linear(f"{block}.mlp.linear_fc2", shape.vision_intermediate, hidden, gain=branch, packed=True)
    # The last merger normalises patches before it joins them, the deepstack mergers after.
    mergers = {"merger": hidden} | {f"deepstack_merger_list.{k}": joined for k in range(len(shape.deepstack))}
    for merger, normalised in mergers.items():
        yield from _norm(f"{root}.{merger}.norm", normalised)
        yield from _linear(f"{root}.{merger}.linear_fc1", joined, joined, packed=True)
        yield from _linear(f"{root}.{merger}.linear_fc2", joined, shape.hidden, packed=True)


def _linear(
    name: str, inputs: int, outputs: int, *, gain: float = 1.0, bias: bool = True, packed: bool = False
) -> Iterator[Parameter]:
    yield Parameter(f"{name}.weight", (outputs, inputs), std=gain * inputs**-0.5, packed=packed)
    if bias:
        yield _bias(name, outputs)


def _norm(name: str, width: int, *, mean: float = 1.0, bias: bool = True) -> Iterator[Parameter]:
    yield Parameter(f"{name}.weight", (width,), std=0.1, mean=mean)
    if bias:
        yield _bias(name, width)


def _bias(name: str, width: int) -> Parameter:
    return Parameter(f"{name}.bias", (width,), std=0.05)
