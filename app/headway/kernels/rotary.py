"""Per-head norm, rotation and the write to the key/value cache, in one pass."""

import triton
import triton.language as tl
from torch import Tensor, nn


@triton.jit
def _turn(
    source: tl.tensor,
    target: tl.tensor,
    weight: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    eps: float,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    head, lane = tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, LANES)[None, :]
    at, live = head * 2 * HALF + lane, (head < HEADS) & (lane < HALF)
    low = tl.load(source + at, live, 0.0).to(tl.float32)
    high = tl.load(source + HALF + at, live, 0.0).to(tl.float32)
    if weight is not None:
        inverse = tl.rsqrt(tl.sum(low * low + high * high, 1) / (2 * HALF) + eps)[:, None]
        low *= inverse * tl.load(weight + lane, lane < HALF, 0.0).to(tl.float32)
        high *= inverse * tl.load(weight + HALF + lane, lane < HALF, 0.0).to(tl.float32)
    # Threads can hold copies of one element, and all must have read it before it is overwritten.
    tl.debug_barrier()
    tl.store(target + at, low * cos - high * sin, live)
    tl.store(target + HALF + at, high * cos + low * sin, live)


@triton.jit
def _rotate(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    q_weight: tl.tensor,
    k_weight: tl.tensor,
    eps: float,
    keys: tl.tensor,
    values: tl.tensor,
    slots: tl.tensor,
    Q_STRIDE: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    KV_BLOCK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    row, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)[None, :]
    c, s = tl.load(cos + row * HALF + lane, lane < HALF, 0.0), tl.load(sin + row * HALF + lane, lane < HALF, 0.0)
    query, key = q + row * Q_STRIDE, k + row * KV_STRIDE
    _turn(query, query, q_weight, c, s, eps, HEADS, HALF, HEAD_BLOCK, LANES)
    if slots is None:
        _turn(key, key, k_weight, c, s, eps, KV_HEADS, HALF, KV_BLOCK, LANES)
    else:
        slot = tl.load(slots + row).to(tl.int64) * KV_HEADS * 2 * HALF
        _turn(key, keys + slot, k_weight, c, s, eps, KV_HEADS, HALF, KV_BLOCK, LANES)
        at = tl.arange(0, KV_BLOCK * 2 * LANES)
        live = at < KV_HEADS * 2 * HALF
        tl.store(values + slot + at, tl.load(v + row * KV_STRIDE + at, live), live)


def launch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    angles: tuple[Tensor, Tensor],
    norms: tuple[nn.RMSNorm, nn.RMSNorm] | None,
    store: tuple[Tensor, Tensor, Tensor] | None,
) -> None:
    shape = (q.shape[1], k.shape[1], q.shape[2] // 2)
    _rotate[(len(q),)](
        q,
        k,
        v,
        *(x.contiguous() for x in angles),
        *((norms[0].weight, norms[1].weight, norms[0].eps) if norms else (None, None, 0.0)),
        *(store or (None, None, None)),
        q.stride(0),
        k.stride(0),
        *shape,
        *map(triton.next_power_of_2, shape),
    )
