"""Seeded values for the parameters, in bfloat16 or as bitsandbytes' double-quantized NF4 of the same values.

Drawing and quantizing billions of values takes minutes. A large tensor is therefore a random sequence of NF4 blocks
from a small pool: bitsandbytes packs each block on its own, so packing the pool once packs every such tensor.
"""

import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

from benchmarks.synthetic.parameters import Parameter, parameters
from benchmarks.synthetic.shapes import TEXT_THETA, VISION_THETA, Shape
from headway.checkpoint.bnb import bitsandbytes

Tensors = dict[str, torch.Tensor]

BLOCK = 64
NESTED_BLOCK = 256
POOL_BLOCKS = 8192


def stored_tensors(shape: Shape, *, nf4: bool, seed: int) -> Iterator[Tensors]:
    """Yield what the checkpoint stores, a parameter at a time, so that the model is never whole in memory."""
    for parameter in parameters(shape):
        yield draw_packed(parameter, seed) if nf4 and parameter.packed else {parameter.name: draw(parameter, seed)}
    if nf4:
        vision_head = shape.vision_hidden // shape.vision_heads
        yield {
            "model.language_model.rotary_emb.inv_freq": _frequencies(TEXT_THETA, shape.head_dim),
            "model.visual.rotary_pos_emb.inv_freq": _frequencies(VISION_THETA, vision_head // 2),
        }


def draw(parameter: Parameter, seed: int) -> torch.Tensor:
    """A parameter's bfloat16 values."""
    if _is_pooled(parameter):
        return _pool(parameter.mean, parameter.std, seed).index_select(0, _picks(parameter, seed)).view(parameter.size)
    return _normal(_random(parameter.name, seed), parameter.size, parameter.mean, parameter.std)


def draw_packed(parameter: Parameter, seed: int) -> Tensors:
    """The tensors that bitsandbytes would save for `draw(parameter, seed)`."""
    if _is_pooled(parameter):
        codes, pool = _packed_pool(parameter.mean, parameter.std, seed)
        picks = _picks(parameter, seed)
        codes, scales = codes.view(POOL_BLOCKS, -1).index_select(0, picks).view(-1, 1), pool.absmax[picks]
        offset = scales.mean()
        absmax, nested = bitsandbytes().functional.quantize_blockwise(scales - offset, blocksize=NESTED_BLOCK)
        state = bitsandbytes().functional.QuantState(
            absmax=absmax,
            shape=parameter.size,
            code=pool.code,
            blocksize=BLOCK,
            quant_type="nf4",
            dtype=torch.bfloat16,
            offset=offset,
            state2=nested,
        )
    else:
        codes, state = bitsandbytes().functional.quantize_4bit(
            draw(parameter, seed), blocksize=BLOCK, quant_type="nf4", compress_statistics=True
        )
    # Cloned because safetensors refuses tensors that share memory, as the code tables do.
    extras = {f"{parameter.name}.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
    return {parameter.name: codes, **extras}


def _is_pooled(parameter: Parameter) -> bool:
    return parameter.count > POOL_BLOCKS * BLOCK and parameter.count % BLOCK == 0


def _picks(parameter: Parameter, seed: int) -> torch.Tensor:
    return torch.from_numpy(_random(parameter.name, seed).integers(POOL_BLOCKS, size=parameter.count // BLOCK))


@cache
def _pool(mean: float, std: float, seed: int) -> torch.Tensor:
    return _normal(_random(f"pool {mean:.6f} {std:.6f}", seed), (POOL_BLOCKS, BLOCK), mean, std)


@cache
def _packed_pool(mean: float, std: float, seed: int) -> tuple[torch.Tensor, Any]:
    return bitsandbytes().functional.quantize_4bit(_pool(mean, std, seed), blocksize=BLOCK, quant_type="nf4")


def _random(name: str, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def _normal(random: np.random.Generator, size: tuple[int, ...], mean: float, std: float) -> torch.Tensor:
    return torch.from_numpy(random.standard_normal(size, dtype=np.float32) * std + mean).bfloat16()


def _frequencies(theta: int, width: int) -> torch.Tensor:
    return 1.0 / theta ** (torch.arange(0, width, 2, dtype=torch.float32) / width)
