"""A matmul with fixed tiles that walks the inner dimension in order."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["rows"])
def _matmul(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: int,
    N: tl.constexpr,
    K: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    # Neighbouring programs share a tile of the weight, which is the larger operand.
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)
    k = tl.arange(0, STEP)
    left = x + (m % rows).to(tl.int64)[:, None] * K + k[None, :]
    right = weight + (n % N).to(tl.int64)[None, :] * K + k[:, None]
    total = tl.zeros([TILE, TILE], tl.float32)
    for at in range(0, K, STEP):
        if K % STEP == 0:
            a, b = tl.load(left + at), tl.load(right + at)
        else:
            a, b = tl.load(left + at, k[None, :] < K - at, 0.0), tl.load(right + at, k[:, None] < K - at, 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + n % N).to(tl.float32)[None, :]
    tl.store(out + m.to(tl.int64)[:, None] * N + n[None, :], total, (m[:, None] < rows) & (n[None, :] < N))


def launch(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = x.new_empty(len(x), len(weight))
    tile, step, warps = (32, 32, 4) if x.dtype == torch.float32 else (128, 64, 8)
    grid = (triton.cdiv(len(x), tile), triton.cdiv(len(weight), tile))
    _matmul[grid](x.contiguous(), weight, bias, out, len(x), *weight.shape, tile, step, num_warps=warps, num_stages=3)
    return out
