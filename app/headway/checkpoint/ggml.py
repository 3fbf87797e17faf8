"""GGUF files, and ggml's packed types."""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import gguf
import numpy as np

from headway.checkpoint.fp4 import Tables
from headway.checkpoint.ggml_blocks import DECODERS
from headway.checkpoint.lazy import torch
from headway.checkpoint.stored import DTYPES, File, Stored
from headway.checkpoint.weights import Entries, Entry, Rowwise
from headway.errors import CheckpointError

if TYPE_CHECKING:
    from torch import Tensor

VARIANT = "GGUF"


@dataclass(eq=False)
class Ggml(Rowwise):
    shape: tuple[int, ...]
    kind: gguf.GGMLQuantizationType
    blocks: Tensor
    """Bytes, a row for each row."""
    tables: Tables

    def __post_init__(self) -> None:
        self.dtype = torch.float32

    def tensors(self) -> dict[str, Tensor]:
        return {"": self.blocks}

    def to(self, device: torch.device) -> Self:
        return replace(self, blocks=self.blocks.to(device), tables=self.tables.to(device))

    def _on_host(self, blocks: Tensor) -> Tensor:
        try:
            return torch.from_numpy(gguf.dequantize(blocks.cpu().numpy(), self.kind)).to(blocks.device)
        except NotImplementedError:
            raise CheckpointError(f"The gguf library cannot decode {self.kind.name}. Use another type.") from None

    def values(self, rows: slice | Tensor) -> Tensor:
        blocks = self.blocks[rows]
        if (decoder := DECODERS.get(self.kind.name.lower())) is None:
            return self._on_host(blocks)
        values = decoder(blocks.view(-1, gguf.GGML_QUANT_SIZES[self.kind][1]), self.tables)
        return values.reshape(-1, *self.shape[1:])

    def by_library(self) -> Tensor:
        return self._on_host(self.blocks)


def needs_host(entry: Entry) -> bool:
    """Whether only the gguf library decodes it, which it does in host memory."""
    return entry.variant == VARIANT and entry.format not in DECODERS


class _Reader(gguf.GGUFReader):
    """Reads an array whole. The library makes numpy arrays of each item, which takes seconds for a vocabulary."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        data, at = self.data.data, orig_offs + 12
        kind, count = struct.unpack_from("<IQ", data, orig_offs)
        if kind == gguf.GGUFValueType.STRING:
            texts = []
            for _ in range(count):
                start = at + 8
                at = start + struct.unpack_from("<Q", data, at)[0]
                texts.append(str(data[start:at], "utf-8"))
            items = np.array(texts, object)
        else:
            items = np.frombuffer(data, self.gguf_scalar_to_np[kind], count, at)
            at += items.nbytes
        return at - orig_offs, [items], [0], [gguf.GGUFValueType.ARRAY]


class GgufFile(NamedTuple):
    fields: dict[str, Any]
    entries: Entries


def _build(shape: tuple[int, ...], kind: gguf.GGMLQuantizationType, stored: dict[str, Tensor]) -> Ggml:
    return Ggml(shape, kind, stored[""], Tables.of("mxfp4"))


def _entry(file: File, tensor: gguf.ReaderTensor) -> Entry:
    kind, shape = tensor.tensor_type, tuple(reversed(tensor.shape.tolist()))
    stored = partial(Stored, file, tensor.data_offset, tensor.n_bytes)
    if kind.name in DTYPES:
        return Entry.plain(stored(kind.name, shape))
    if len(shape) < 2:
        raise CheckpointError(f"{tensor.name} in {file.path} is a {kind.name} vector, and only matrices may be packed.")
    return Entry(shape, kind.name.lower(), {"": stored("U8", tensor.data.shape)}, partial(_build, shape, kind), VARIANT)


def read_gguf(path: Path) -> GgufFile:
    """One file's metadata, and its tensors under ggml's names."""
    file = File.at(path)
    try:
        reader = _Reader(path)
        fields = {name: field.contents() for name, field in reader.fields.items()}
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise CheckpointError(f"{path} is truncated or is not a GGUF file ({error}).") from None
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise CheckpointError(f"{path} is big-endian. Convert it with gguf-convert-endian.")
    return GgufFile(fields, {tensor.name: _entry(file, tensor) for tensor in reader.tensors})
