"""Expand a bitsandbytes 4-bit weight, to the same bits as bitsandbytes."""

import triton
import triton.language as tl
from torch import Tensor

from headway.checkpoint.bnb import Bnb4Bit

VALUES = 2048
"""For each program."""


@triton.jit
def _dequantize(
    codes: tl.tensor,
    table: tl.tensor,
    absmax: tl.tensor,
    nested_absmax: tl.tensor,
    nested_table: tl.tensor,
    offset: float,
    out: tl.tensor,
    size: int,
    count: int,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    STORED: tl.constexpr,
) -> None:
    block = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = block * BLOCK < count
    scale = tl.load(absmax + block, live, 0)
    if nested_absmax is not None:
        scale = tl.load(nested_table + scale.to(tl.int32)) * tl.load(nested_absmax + block // 256, live, 0.0) + offset
    at = block[:, None] * (BLOCK // 2) + tl.arange(0, BLOCK // 2)
    whole = block[:, None] * BLOCK + tl.arange(0, BLOCK)
    byte = tl.load(codes + at, at < size, 0).to(tl.int32)
    values = tl.interleave(tl.load(table + (byte >> 4)), tl.load(table + (byte & 15))) * scale[:, None]
    tl.store(out + whole, values.to(STORED).to(tl.float32), whole < count)


def launch(weight: Bnb4Bit, out: Tensor) -> None:
    stored, block = weight.stored, weight.state.blocksize
    rows = max(1, VALUES // block)
    _dequantize[(triton.cdiv(out.numel(), rows * block),)](
        stored[""],
        stored[".quant_map"],
        stored[".absmax"],
        stored.get(".nested_absmax"),
        stored.get(".nested_quant_map"),
        weight.state.nested_offset,
        out,
        stored[""].numel(),
        out.numel(),
        block,
        rows,
        getattr(tl, weight.state.dtype),
        num_warps=4,
        enable_fp_fusion=False,  # A fused multiply-add would round the scale differently.
    )
