"""From llama.cpp's tensor names to transformers', for Qwen3 and Qwen3-VL."""

import re
from collections.abc import Sequence

import gguf

TEXT_ARCHITECTURES = ("qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe")
"""Their converters rename tensors and change no value. Others, such as llama, also reorder rows."""

_LAYER = (
    "input_layernorm",
    "post_attention_layernorm",
    *(f"self_attn.{part}" for part in ("q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm")),
    *(f"mlp.{where}{part}_proj" for where in ("", "experts.") for part in ("gate", "up", "down")),
    "mlp.gate",
)
_VISION = {
    "v.patch_embd": "patch_embed.proj",
    "v.position_embd": "pos_embed",
    "v.post_ln": "merger.norm",
    "mm.0": "merger.linear_fc1",
    "mm.2": "merger.linear_fc2",
}
_BLOCK = {
    "ln1": "norm1",
    "ln2": "norm2",
    "attn_qkv": "attn.qkv",
    "attn_out": "attn.proj",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
}
_MERGER = {"norm": "norm", "fc1": "linear_fc1", "fc2": "linear_fc2"}


def text_modules(architecture: str, layers: int) -> dict[str, str]:
    (kind,) = (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    theirs = gguf.get_tensor_name_map(kind, layers)
    ours = ["lm_head", "model.embed_tokens", "model.norm"]
    ours += [f"model.layers.{layer}.{part}" for layer in range(layers) for part in _LAYER]
    prefix = "model.language_model." if "vl" in architecture else "model."
    return {name: re.sub(r"^model\.", prefix, module) for module in ours if (name := theirs.get_name(module))}


def vision_modules(depth: int, taps: Sequence[int]) -> dict[str, str]:
    """llama.cpp numbers a deepstack merger by the block that it reads, and transformers by its place in `taps`."""
    modules = _VISION | {f"v.blk.{n}.{a}": f"blocks.{n}.{b}" for n in range(depth) for a, b in _BLOCK.items()}
    for place, block in enumerate(taps):
        modules |= {f"v.deepstack.{block}.{a}": f"deepstack_merger_list.{place}.{b}" for a, b in _MERGER.items()}
    return {name: f"model.visual.{module}" for name, module in modules.items()}
