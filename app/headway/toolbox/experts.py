"""Mixtures of experts under one naming: `mlp.experts.N.{gate,up,down}_proj.weight`, each [out, in]."""

import re
from functools import partial

import torch
from torch import Tensor

from headway.checkpoint.weights import Entries, Entry, Weight, rows_of
from headway.errors import CheckpointError


def _slice(expert: int, transposed: bool, rows: slice, parts: dict[str, Weight]) -> Tensor:
    matrix = rows_of(parts[""], torch.tensor([expert]))[0]
    return (matrix.T if transposed else matrix)[rows].contiguous()


def _unstacked(prefix: str, stack: Entry, transposed: bool, projections: list[str]) -> Entries:
    count, *sides = stack.shape
    height, width = sides[::-1] if transposed else sides
    height //= len(projections)
    return {
        f"{prefix}{expert}.{projection}.weight": Entry(
            (height, width),
            stack.format,
            {},
            partial(_slice, expert, transposed, slice(at * height, (at + 1) * height)),
            base=stack,
        )
        for expert in range(count)
        for at, projection in enumerate(projections)
    }


def _is_transposed(prefix: str, gate_up: tuple[int, ...], down: tuple[int, ...]) -> bool:
    """Either shape alone can be square. The two together always tell."""
    if gate_up == (down[0], 2 * down[2], down[1]):
        return False
    if gate_up == (down[0], down[2], 2 * down[1]):
        return True
    raise CheckpointError(f"{prefix}gate_up_proj is {list(gate_up)}, which does not go with down_proj {list(down)}.")


def one_per_expert(entries: Entries) -> Entries:
    """Split stacked experts. gpt-oss's, which have biases and interleave gate with up, stay as they are."""
    split = dict(entries)
    for name, entry in entries.items():
        match = re.fullmatch(r"(.*\.experts\.)(gate_up|gate|up|down)_proj(\.weight)?", name)
        if not match or len(entry.shape) != 3 or f"{match[1]}gate_up_proj_bias" in entries:
            continue
        prefix, kind, suffix = match.groups("")
        gate_up, down = (entries.get(f"{prefix}{part}_proj{suffix}") for part in ("gate_up", "down"))
        if gate_up and down and len(gate_up.shape) == len(down.shape):
            transposed = _is_transposed(prefix, gate_up.shape, down.shape)
        elif suffix:  # GGUF stacks each projection alone.
            transposed = False
        else:
            continue
        del split[name]
        split |= _unstacked(prefix, entry, transposed, [f"{part}_proj" for part in kind.split("_")])
    return split
