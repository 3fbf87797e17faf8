"""One name for a tensor, whichever layout or wrapper stored it."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache

EMBEDDING = "embed_tokens.weight"
_REWRITES = {
    re.compile(pattern): replacement
    for pattern, replacement in {
        r"^((base_model|model|language_model|module|_orig_mod)\.)+": "",
        r"\.(base_layer|default|modules_to_save)(?=\.|$)": "",
        r"\.rotary_pos_emb\.": ".rotary_emb.",
        r"^embed\.weight$": EMBEDDING,
        r"\.(ffn|block_sparse_moe)\.": ".mlp.",
        r"\.w1\.": ".gate_proj.",
        r"\.w3\.": ".up_proj.",
        r"\.w2\.": ".down_proj.",
    }.items()
}


@cache
def common_name(name: str) -> str:
    """Such as `layers.0.mlp.up_proj.weight` or `visual.blocks.0.norm1.bias`."""
    for pattern, replacement in _REWRITES.items():
        name = pattern.sub(replacement, name)
    return name


def common_names(names: Iterable[str]) -> dict[str, str]:
    """From common names to stored ones. Names that would collide stay as they are, so that none is lost."""
    common = {name: common_name(name) for name in names}
    counts = Counter(common.values())
    found = {short if counts[short] == 1 else name: name for name, short in common.items()}
    if "lm_head.weight" in found and "norm.weight" in found and EMBEDDING not in found:
        found[EMBEDDING] = found.pop("lm_head.weight")  # They are tied, and LeRobot keeps only this one.
    return found


def layer_of(name: str) -> int | None:
    """The layer of the main stack that holds a tensor. A vision tower's blocks are not counted."""
    match = re.match(r"(?:layers|encoder\.layer|blk)\.(\d+)\.", common_name(name))
    return int(match[1]) if match else None


def group_of(name: str) -> str:
    """The layer, block or module that a common name belongs to."""
    match = re.match(r"(?!\w+_head\.)(.*?\.\d+)\.|(visual\.\w+|[^.]*)", name)
    assert match
    return match[1] or match[2]
