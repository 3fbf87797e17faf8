"""Flash attention over cache slots."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import current_target

QUERY_TILE = 64


@triton.jit
def _attention(
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    tiles: tl.tensor,
    table: tl.tensor,
    scale: float,
    Q_STRIDE: tl.constexpr,
    KV_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    head, tile = tl.program_id(0), tiles + tl.program_id(1) * 4
    first, rows, start, count = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
    if rows == 0:
        return
    m, d = tl.arange(0, BM), tl.arange(0, LANES)[None, :]
    row, live = (first + m).to(tl.int64)[:, None], (m[:, None] < rows) & (d < SIZE)
    query = tl.load(q + row * Q_STRIDE + head * SIZE + d, live, 0.0)
    limit = count + 0 * m if table is None else count - rows + m + 1
    best = tl.full([BM], -1e30, tl.float32)
    total = tl.zeros([BM], tl.float32)
    result = tl.zeros([BM, LANES], tl.float32)
    # Key tiles always begin at the sequence's first token, so a row sums in one order wherever it sits.
    for begin in range(0, count, BN):
        n = begin + tl.arange(0, BN)
        slot = start + tl.minimum(n, count - 1)
        if table is not None:
            slot = tl.load(table + slot)
        at = slot.to(tl.int64)[:, None] * KV_STRIDE + head // (HEADS // KV_HEADS) * SIZE + d
        key = tl.load(keys + at) if SIZE == LANES else tl.load(keys + at, d < SIZE, 0.0)
        score = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        score = tl.where(n[None, :] < limit[:, None], score, -float("inf"))
        new_best = tl.maximum(best, tl.max(score, 1))
        weight, decay = tl.exp2(score - new_best[:, None]), tl.exp2(best - new_best)
        total = total * decay + tl.sum(weight, 1)
        value = tl.load(values + at) if SIZE == LANES else tl.load(values + at, d < SIZE, 0.0)
        result = tl.dot(weight.to(query.dtype), value, result * decay[:, None], input_precision="ieee")
        best = new_best
    tl.store(out + row * HEADS * SIZE + head * SIZE + d, result / total[:, None], live)


def _tiling(dtype: torch.dtype, lanes: int) -> tuple[int, int]:
    """Keys in a tile, and tiles in flight. Both depend on the model and the card alone."""
    if dtype == torch.float32 or lanes > 128:
        return 16, 1  # To fit the 99 kB of shared memory of consumer cards.
    # Only Hopper and data-centre Blackwell multiply straight from shared memory. On other cards a full tile of wide
    # heads spills registers, and on consumer ones it leaves room for just one program on each multiprocessor.
    target = current_target()
    return (64 if lanes <= 64 or (target and 90 <= target.arch < 110) else 32), 3


def launch(q: Tensor, keys: Tensor, values: Tensor, tiles: Tensor, table: Tensor | None) -> Tensor:
    rows, heads, size = q.shape
    out, lanes = q.new_empty(rows, heads * size), max(16, triton.next_power_of_2(size))
    key_tile, stages = _tiling(q.dtype, lanes)
    _attention[(heads, len(tiles))](
        q,
        keys,
        values,
        out,
        tiles,
        table,
        math.log2(math.e) / math.sqrt(size),
        q.stride(0),
        keys.stride(0),
        heads,
        keys.shape[1],
        size,
        lanes,
        QUERY_TILE,
        key_tile,
        num_warps=4,
        num_stages=stages,
    )
    return out
