"""bitsandbytes' 4-bit format."""

from __future__ import annotations

import json
import logging
import math
import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from headway.checkpoint.lazy import torch
from headway.checkpoint.weights import CHUNK, Entries, Entry, Packed, decoded, take_part
from headway.errors import CheckpointError

if TYPE_CHECKING:
    from torch import Tensor

STATE = ".quant_state.bitsandbytes__"


@contextmanager
def _set(mapping: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    before = {key: mapping[key]} if key in mapping else {}
    mapping[key] = value
    try:
        yield
    finally:
        del mapping[key]
        mapping.update(before)


@cache
def bitsandbytes() -> ModuleType:
    """The library. On import it would fetch a kernel from the hub on some CPUs, and spend a second on torch.compile."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    with _set(sys.modules, "kernels", None), _set(os.environ, "TORCHDYNAMO_DISABLE", "1"):
        import bitsandbytes
    return bitsandbytes


class QuantState(NamedTuple):
    quant_type: str
    blocksize: int
    dtype: str
    shape: tuple[int, int]
    nested_blocksize: int | None = None
    nested_offset: float = 0.0

    @classmethod
    def parse(cls, text: bytes) -> Self:
        """Without pydantic, whose import takes longer than all of `inspect`."""
        match fields := json.loads(text):
            case {
                "quant_type": "nf4" | "fp4" as kind,
                "blocksize": 32 | 64 | 128 | 256 | 512 | 1024 | 2048 | 4096 as block,
                "dtype": "bfloat16" | "float16" | "float32" as dtype,
                "shape": [int(rows), int(width)],
            } if min(rows, width) > 0:
                match fields.get("nested_blocksize"), fields.get("nested_offset", 0.0):
                    case None | 256 as nested, float(offset) | int(offset):
                        return cls(kind, int(block), dtype, (rows, width), nested and int(nested), float(offset))
        raise ValueError(f"it must describe a float matrix in nf4 or fp4 blocks of 32 to 4,096, and is {fields!r:.300}")

    def parts(self) -> dict[str, tuple[str, int]]:
        """The dtype and length of each tensor that is stored beside the codes."""
        blocks = -(-math.prod(self.shape) // self.blocksize)
        if self.nested_blocksize is None:
            return {".absmax": ("F32", blocks), ".quant_map": ("F32", 16)}
        return {
            ".absmax": ("U8", blocks),
            ".quant_map": ("F32", 16),
            ".nested_absmax": ("F32", -(-blocks // self.nested_blocksize)),
            ".nested_quant_map": ("F32", 256),
        }


@dataclass(eq=False)
class Bnb4Bit(Packed):
    state: QuantState
    stored: dict[str, Tensor]

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.state.shape, getattr(torch, self.state.dtype)

    @classmethod
    def quantize(cls, weight: Tensor) -> Self:
        """Double-quantized NF4, as the published checkpoint has. The library's temporaries are kept small."""
        library = bitsandbytes().functional
        parts = [library.quantize_4bit(x, blocksize=64, quant_type="nf4") for x in weight.reshape(-1).split(CHUNK)]
        codes, absmax = torch.cat([codes for codes, _ in parts]), torch.cat([state.absmax for _, state in parts])
        offset = absmax.mean()
        absmax, nested = library.quantize_blockwise(absmax - offset, blocksize=256)
        state = library.QuantState(absmax, weight.shape, parts[0][1].code, 64, "nf4", weight.dtype, offset, nested)
        stored = {"": codes} | {f".{key}": tensor.clone() for key, tensor in state.as_dict(packed=True).items()}
        return cls(QuantState.parse(stored[f"{STATE}nf4"].numpy().tobytes()), stored)

    def tensors(self) -> dict[str, Tensor]:
        return self.stored

    def to(self, device: torch.device) -> Self:
        return replace(self, stored={key: x if STATE in key else x.to(device) for key, x in self.stored.items()})

    def scales(self) -> Tensor:
        absmax = self.stored[".absmax"]
        if self.state.nested_blocksize is None:
            return absmax
        outer = self.stored[".nested_absmax"].repeat_interleave(self.state.nested_blocksize)[: len(absmax)]
        return self.stored[".nested_quant_map"].index_select(0, absmax.int()) * outer + self.state.nested_offset

    def decode(self, out: Tensor) -> None:
        table, block = self.stored[".quant_map"], self.state.blocksize
        # Both values of a byte in one look-up, high nibble first.
        pairs = torch.cartesian_prod(table, table).contiguous().view(torch.int64).view(-1)
        codes, scales, flat = self.stored[""].view(-1), self.scales(), out.view(-1)
        for at in range(0, len(flat), CHUNK):
            part, scale = flat[at : at + CHUNK], scales[at // block : (at + CHUNK) // block, None]
            values = pairs.index_select(0, codes[at // 2 : (at + CHUNK) // 2].int()).view(torch.float32)
            if len(values) % block:
                values = torch.nn.functional.pad(values, (0, -len(values) % block))
            values.view(-1, block).mul_(scale)
            part.copy_(values[: len(part)].to(self.dtype))

    def _rows(self, rows: slice | Tensor, scales: Tensor) -> Tensor:
        codes, scales = (x.view(self.shape[0], -1)[rows] for x in (self.stored[""], scales))
        state = self.state._replace(shape=(len(codes), self.shape[1]), nested_blocksize=None)
        return decoded(Bnb4Bit(state, self.stored | {"": codes, ".absmax": scales.view(-1)}))

    @property
    def _blocks_straddle_rows(self) -> bool:
        return bool(self.shape[1] % self.state.blocksize)

    def rows(self, ids: Tensor) -> Tensor:
        return super().rows(ids) if self._blocks_straddle_rows else self._rows(ids, self.scales())

    def runs(self, step: int) -> Iterator[Tensor]:
        if self._blocks_straddle_rows:
            return super().runs(step)
        scales = self.scales()
        return (self._rows(slice(at, at + step), scales) for at in range(0, self.shape[0], step))

    def by_library(self) -> Tensor:
        functional, codes = bitsandbytes().functional, self.stored[""]
        state = {suffix[1:]: tensor for suffix, tensor in self.stored.items() if suffix}
        return functional.dequantize_4bit(codes, functional.QuantState.from_dict(state, codes.device))


def _build(state: QuantState, stored: dict[str, Tensor]) -> Bnb4Bit:
    # A writer may label the same bytes as another type.
    return Bnb4Bit(state, stored | {"": stored[""].view(torch.uint8).view(-1, 1)})


def group_bnb(entries: Entries) -> Entries:
    """Replace the tensors of each packed weight by one entry. Their sizes are checked: kernels trust them."""
    grouped = dict(entries)
    for key in [key for key in entries if STATE in key]:
        name = key[: key.index(STATE)]
        try:
            with entries[key].parts[""].open() as file:
                state = QuantState.parse(file.read(entries[key].nbytes))
        except ValueError as error:
            raise CheckpointError(f"{key} is not a 4-bit state that Headway reads: {error}.") from None
        suffixes = ["", key.removeprefix(name), *state.parts()]
        parts = {suffix: take_part(grouped, name + suffix, name) for suffix in suffixes}
        found = {suffix: (parts[suffix].dtype, math.prod(parts[suffix].shape)) for suffix in state.parts()}
        wanted = state.parts() | {"": ("U8", (math.prod(state.shape) + 1) // 2)}
        for suffix, (dtype, length) in (found | {"": ("U8", parts[""].nbytes)}).items():
            if (dtype, length) != wanted[suffix]:
                raise CheckpointError(
                    f"{name + suffix} is misshapen: it holds {length} of {dtype}, and a packed weight of shape "
                    f"{list(state.shape)} needs {wanted[suffix][1]} of {wanted[suffix][0]}."
                )
        variant = "bitsandbytes, double-quantized" if state.nested_blocksize else "bitsandbytes"
        grouped[name] = Entry(state.shape, state.quant_type, parts, partial(_build, state), variant)
    return grouped
