"""llama.cpp's control vectors: `direction.L` is added to the output of zero-based layer L, at every position."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import gguf
import numpy as np
from numpy.typing import NDArray

from headway.checkpoint.atomic import staged
from headway.checkpoint.ggml import read_gguf
from headway.checkpoint.lazy import torch
from headway.checkpoint.weights import Entry
from headway.errors import CheckpointError

ARCHITECTURE = "controlvector"


@dataclass(frozen=True)
class ControlVector:
    model_hint: str
    directions: dict[int, NDArray[np.float32]]

    def __post_init__(self) -> None:
        if bad := [layer for layer, direction in self.directions.items() if not np.isfinite(direction).all()]:
            raise CheckpointError(f"direction.{bad[0]} has NaN or infinity, in its file or once it is scaled.")
        if not any(map(len, self.directions.values())):
            raise CheckpointError("The control vector has no direction, or none in the layers that were chosen.")
        if len({direction.shape for direction in self.directions.values()}) > 1:
            raise CheckpointError("The control vector's directions differ in width, so they are not for one model.")

    @classmethod
    def read(cls, path: Path) -> Self:
        fields, entries = read_gguf(path)
        if (found := fields.get("general.architecture")) != ARCHITECTURE:
            raise CheckpointError(f"{path} is not a control vector: its architecture is {found}.")
        directions = {}
        for name, entry in entries.items():
            if not re.fullmatch(r"direction\.[1-9][0-9]*", name) or entry.format != "F32" or len(entry.shape) != 1:
                raise CheckpointError(
                    f"{path} has {name}, {entry.format} {list(entry.shape)}. A control vector holds F32 vectors "
                    "named direction.1 and up."
                )
            with entry.parts[""].open() as file:
                directions[int(name.partition(".")[2])] = np.fromfile(file, np.float32, entry.shape[0])
        return cls(fields.get(f"{ARCHITECTURE}.model_hint", ""), dict(sorted(directions.items())))

    @property
    def width(self) -> int:
        return len(next(iter(self.directions.values())))

    def scaled(self, strength: float) -> Self:
        with np.errstate(all="ignore"):
            return replace(self, directions={at: x * np.float32(strength) for at, x in self.directions.items()})

    def within(self, spans: Sequence[range]) -> Self:
        return replace(self, directions={at: x for at, x in self.directions.items() if any(at in s for s in spans)})

    def write(self, path: Path) -> None:
        with staged(path) as draft:
            writer = gguf.GGUFWriter(draft, ARCHITECTURE)
            writer.add_string(f"{ARCHITECTURE}.model_hint", self.model_hint)
            writer.add_int32(f"{ARCHITECTURE}.layer_count", len(self.directions))
            for layer, direction in self.directions.items():
                writer.add_tensor(f"direction.{layer}", direction)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()

    def entry(self, layers: int, width: int) -> Entry:
        """As one weight, with a row for each layer of the model."""
        if self.width != width or max(self.directions) >= layers:
            raise CheckpointError(
                f"The control vector is for another model: it is {self.width} wide and reaches layer "
                f"{max(self.directions)}, and this model is {width} wide with layers 0 to {layers - 1}."
            )
        table = np.zeros((layers, width), np.float32)
        table[list(self.directions)] = list(self.directions.values())
        return Entry.of(torch.from_numpy(table))
