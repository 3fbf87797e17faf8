"""ggml's common block types in torch ops, which a GPU can run. The gguf library's decoders need the host.

Each takes bytes, [blocks, bytes in a block], and gives float32 values in order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from headway.checkpoint.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

    from headway.checkpoint.fp4 import Tables


def _half(blocks: Tensor, at: int) -> Tensor:
    return blocks[:, at : at + 2].view(torch.float16).float()


def _fields(packed: Tensor, bits: int, run: int) -> Tensor:
    """Unpack runs of bytes in which the lowest field of every byte comes first, then the next field of each."""
    runs = packed.unflatten(1, (-1, run))
    return torch.stack([runs >> shift for shift in range(0, 8, bits)], 2).bitwise_and_((1 << bits) - 1).flatten(1)


def _with_minimums(blocks: Tensor, codes: Tensor) -> Tensor:
    """Eight groups, each with a 6-bit scale and minimum. The last four borrow their top bits from the first."""
    first, rest = blocks[:, 4:12].unflatten(1, (2, 4)), _fields(blocks[:, 12:16], 4, 4).unflatten(1, (2, 4))
    scales, minimums = torch.cat([first & 63, rest | (first >> 6 << 4)], 2).unbind(1)
    values = codes.view(-1, 8, 32) * (_half(blocks, 0) * scales)[..., None]
    return values.sub_((_half(blocks, 2) * minimums)[..., None])


def _q8_0(blocks: Tensor, _: Tables) -> Tensor:
    return blocks[:, 2:].view(torch.int8) * _half(blocks, 0)


def _q4_0(blocks: Tensor, _: Tables) -> Tensor:
    return _fields(blocks[:, 2:], 4, 16).view(torch.int8).sub_(8) * _half(blocks, 0)


def _q4_k(blocks: Tensor, _: Tables) -> Tensor:
    return _with_minimums(blocks, _fields(blocks[:, 16:], 4, 32))


def _q5_k(blocks: Tensor, _: Tables) -> Tensor:
    return _with_minimums(blocks, _fields(blocks[:, 48:], 4, 32) | _fields(blocks[:, 16:48], 1, 32) << 4)


def _q6_k(blocks: Tensor, _: Tables) -> Tensor:
    codes = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    scales = blocks[:, 192:208].view(torch.int8) * _half(blocks, 208)
    return codes.view(torch.int8).sub_(32).view(-1, 16, 16) * scales[..., None]


def _mxfp4(blocks: Tensor, tables: Tables) -> Tensor:
    return tables.decode(blocks[:, 1:], blocks[:, 0]).view(-1, 16, 2).mT


DECODERS: dict[str, Callable[[Tensor, Tables], Tensor]] = {
    "q8_0": _q8_0,
    "q4_0": _q4_0,
    "q4_k": _q4_k,
    "q5_k": _q5_k,
    "q6_k": _q6_k,
    "mxfp4": _mxfp4,
}
