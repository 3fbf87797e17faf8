"""Passes that read and write each row once: norms, with the residual add, and SwiGLU."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _norm(
    residual: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    eps: float,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    column = tl.arange(0, BLOCK)
    live = column < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + column
    x = tl.load(residual + at, live, 0.0)
    if update is not None:
        x = (x.to(tl.float32) + tl.load(update + at, live, 0.0).to(tl.float32)).to(x.dtype)
        tl.debug_barrier()  # In a narrow row, several warps hold one element, and all must have read it first.
        tl.store(residual + at, x, live)
    y = x.to(tl.float32)
    if bias is not None:
        y = tl.where(live, y - tl.sum(y) / WIDTH, 0.0)
    y *= tl.rsqrt(tl.sum(y * y) / WIDTH + eps)
    if weight is not None:
        y *= tl.load(weight + column, live, 0.0).to(tl.float32)
    if bias is not None:
        y += tl.load(bias + column, live, 0.0).to(tl.float32)
    tl.store(out + at, y, live)


def norm(x: Tensor, update: Tensor | None, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """LayerNorm with a bias, and RMSNorm without. `x` and `update` are contiguous."""
    out, block = x.new_empty(x.shape), triton.next_power_of_2(x.shape[1])
    _norm[(len(x),)](x, update, weight, bias, out, eps, x.shape[1], block, num_warps=8 if block > 1024 else 4)
    return out


@triton.jit
def _swiglu(gate_up: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = column < WIDTH
    gate = tl.load(gate_up + row * 2 * WIDTH + column, live, 0.0).to(tl.float32)
    up = tl.load(gate_up + row * 2 * WIDTH + WIDTH + column, live, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + column, gate * tl.sigmoid(gate) * up, live)


def swiglu(gate_up: Tensor) -> Tensor:
    rows, width, block = len(gate_up), gate_up.shape[1] // 2, 2048
    out = gate_up.new_empty(rows, width)
    _swiglu[(rows, triton.cdiv(width, block))](gate_up, out, width, block, num_warps=8)
    return out
