"""bitsandbytes' 4-bit format."""

from __future__ import annotations

import json
import logging
import math
import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, ValidationError

from headway.checkpoint.lazy import torch
from headway.checkpoint.weights import CHUNK, Entries, Entry, Packed, decoded, take_part
from headway.errors import CheckpointError
from headway.schema import explain

if TYPE_CHECKING:
    from torch import Tensor

STATE = ".quant_state.bitsandbytes__"


@cache
def bitsandbytes() -> ModuleType:
    """The library, kept from fetching a kernel from the hub, as it tries to on import on some CPUs."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]  # Importing it now fails.
    try:
        import bitsandbytes
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
    return bitsandbytes


class QuantState(BaseModel):
    quant_type: Literal["nf4", "fp4"]
    blocksize: Literal[32, 64, 128, 256, 512, 1024, 2048, 4096]
    dtype: Literal["bfloat16", "float16", "float32"]
    shape: tuple[int, int]
    nested_blocksize: Literal[256] | None = None
    nested_offset: float = 0.0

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
        """Double-quantized NF4, as the published checkpoint has."""
        codes, state = bitsandbytes().functional.quantize_4bit(
            weight, blocksize=64, quant_type="nf4", compress_statistics=True
        )
        stored = {"": codes} | {f".{key}": tensor.clone() for key, tensor in state.as_dict(packed=True).items()}
        return cls(_state(stored[f"{STATE}nf4"].numpy().tobytes()), stored)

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

    def rows(self, ids: Tensor) -> Tensor:
        count, width = self.shape
        if width % self.state.blocksize:  # Blocks straddle rows.
            return super().rows(ids)
        state = self.state.model_copy(update={"shape": (len(ids), width), "nested_blocksize": None})
        chosen = {"": self.stored[""].view(count, -1)[ids], ".absmax": self.scales().view(count, -1)[ids].view(-1)}
        return decoded(Bnb4Bit(state, self.stored | chosen))

    def by_library(self) -> Tensor:
        functional, codes = bitsandbytes().functional, self.stored[""]
        state = {suffix[1:]: tensor for suffix, tensor in self.stored.items() if suffix}
        return functional.dequantize_4bit(codes, functional.QuantState.from_dict(state, codes.device))


def _state(text: bytes) -> QuantState:
    return QuantState.model_validate(json.loads(text))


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
                state = _state(file.read(entries[key].nbytes))
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise CheckpointError(f"{key} is not a 4-bit state that Headway reads: {cause}.") from None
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
