"""NVFP4 and MXFP4: E2M1 codes, low nibble first, with a scale for each block along a row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from headway.checkpoint.lazy import torch
from headway.checkpoint.stored import Stored
from headway.checkpoint.weights import Entries, Entry, Rowwise, take_part
from headway.errors import CheckpointError

if TYPE_CHECKING:
    from torch import Tensor

MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
BLOCKS = {"nvfp4": 16, "mxfp4": 32}
ACTIVATION_SCALES = ("input_scale", "input_global_scale", "output_scale", "k_scale", "v_scale")
"""They serve runtimes that quantize activations too, and play no part in a weight's values."""


class Tables(NamedTuple):
    """What each of the 256 bytes means, held as tensors so that decoding can be captured in a CUDA graph."""

    pairs: Tensor
    """Both float32 values of a byte of codes, as one int64."""
    scales: Tensor

    @classmethod
    def of(cls, format: str) -> Tables:
        values = torch.tensor([*MAGNITUDES, *(-x for x in MAGNITUDES)])
        pairs = torch.cartesian_prod(values, values).flip(1).contiguous().view(torch.int64).view(-1)
        scale = torch.float8_e4m3fn if format == "nvfp4" else torch.float8_e8m0fnu
        return cls(pairs, torch.arange(256, dtype=torch.uint8).view(scale).float())

    def to(self, device: torch.device) -> Tables:
        return Tables(self.pairs.to(device), self.scales.to(device))

    def decode(self, codes: Tensor, scales: Tensor) -> Tensor:
        """A row for each block, from the bytes of both."""
        values = self.pairs.index_select(0, codes.int().reshape(-1)).view(torch.float32).view(scales.numel(), -1)
        return values.mul_(self.scales.index_select(0, scales.int().reshape(-1))[:, None])


class Convention(NamedTuple):
    """How one writer names the parts, by their suffix after the layer's name."""

    writer: str
    format: str
    codes: str
    scales: str
    overall: str | None = None


# A layer follows the first of these whose codes and scales it has, with scales of the format's type.
CONVENTIONS = (
    Convention("compressed-tensors", "nvfp4", ".weight_packed", ".weight_scale", ".weight_global_scale"),
    Convention("compressed-tensors", "mxfp4", ".weight_packed", ".weight_scale"),
    Convention("ModelOpt", "nvfp4", ".weight", ".weight_scale", ".weight_scale_2"),
    Convention("ModelOpt", "mxfp4", ".weight", ".weight_scale"),
    Convention("DeepSeek", "mxfp4", ".weight", ".scale"),
    Convention("gpt-oss", "mxfp4", "_blocks", "_scales"),
)
SCALE_TYPES = {"nvfp4": ("F8_E4M3",), "mxfp4": ("U8", "F8_E8M0")}


@dataclass(eq=False)
class Fp4(Rowwise):
    shape: tuple[int, ...]
    dtype: torch.dtype
    stored: dict[str, Tensor]
    tables: Tables
    transposed: bool

    def tensors(self) -> dict[str, Tensor]:
        return self.stored

    def to(self, device: torch.device) -> Self:
        return replace(
            self, stored={key: x.to(device) for key, x in self.stored.items()}, tables=self.tables.to(device)
        )

    def values(self, rows: slice | Tensor) -> Tensor:
        codes, scales = (self.stored[key].view(torch.uint8)[rows] for key in ("", ".scales"))
        values = self.tables.decode(codes, scales).view(*scales.shape[:-1], -1)
        return values.mT if self.transposed else values


def _build(convention: Convention, shape: tuple[int, ...], transposed: bool, stored: dict[str, Tensor]) -> Fp4:
    # bfloat16 holds every MXFP4 value. compressed-tensors rounds its NVFP4 to it, and ModelOpt does not.
    tables, dtype = Tables.of(convention.format), torch.bfloat16
    if convention.overall:
        key = convention.overall  # The two writers' overall scales are reciprocals, so the name goes into the digest.
        if convention.writer == "ModelOpt":
            tables.scales.mul_(stored[key].float().view(()))
            dtype = torch.float32
        else:
            tables.scales.div_(stored[key].float().view(()))
    return Fp4(shape, dtype, stored, tables, transposed)


def _entry(name: str, convention: Convention, parts: dict[str, Stored]) -> Entry:
    codes, scales, block = parts[""].shape, parts[".scales"].shape, BLOCKS[convention.format]
    *rows, blocks = scales or (0,)
    wanted = (*rows, blocks, block // 2) if convention.writer == "gpt-oss" else (*rows, blocks * block // 2)
    if not rows or codes != wanted:
        raise CheckpointError(
            f"{name} is misshapen: its codes are {list(codes)}, and {convention.format} with scales of "
            f"{list(scales)} needs {list(wanted)}."
        )
    if convention.overall and parts[convention.overall].shape not in ((), (1,)):
        raise CheckpointError(f"{name} is misshapen: its {convention.overall[1:]} must be one number.")
    # gpt-oss stacks its experts, and its model multiplies by them from the other side.
    transposed = convention.writer == "gpt-oss" and len(rows) > 1
    shape = (*rows[:-1], blocks * block, rows[-1]) if transposed else (*rows, blocks * block)
    return Entry(shape, convention.format, parts, partial(_build, convention, shape, transposed), convention.writer)


def _follows(entries: Entries, layer: str, convention: Convention) -> bool:
    scales = entries.get(layer + convention.scales)
    return scales is not None and scales.format in SCALE_TYPES[convention.format]


def group_fp4(entries: Entries) -> Entries:
    """Replace the tensors of each packed weight by one entry. Other formats' integer weights are left as they are."""
    grouped = dict(entries)
    for key in [key for key, entry in entries.items() if entry.format in ("U8", "I8")]:
        named = [convention for convention in CONVENTIONS if key.endswith(convention.codes)]
        layer = key.removesuffix(named[0].codes) if named else key
        convention = next((convention for convention in named if _follows(entries, layer, convention)), None)
        if convention is None:
            continue
        stacked = convention.writer == "gpt-oss" and len(entries[key].shape) > 3
        name = layer if stacked else f"{layer.removesuffix('.weight')}.weight"
        suffixes = {"": convention.codes, ".scales": convention.scales}
        suffixes |= {convention.overall: convention.overall} if convention.overall else {}
        parts = {part: take_part(grouped, layer + suffix, name) for part, suffix in suffixes.items()}
        if name in grouped:
            raise CheckpointError(f"{name} is stored twice, once packed as {key}.")
        grouped[name] = _entry(name, convention, parts)
    if len(grouped) == len(entries):
        return grouped
    return {name: entry for name, entry in grouped.items() if name.rpartition(".")[2] not in ACTIVATION_SCALES}
