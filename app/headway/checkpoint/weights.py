"""The one interface behind every storage format."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

from headway.checkpoint.lazy import torch
from headway.checkpoint.stored import Stored
from headway.errors import CheckpointError

if TYPE_CHECKING:
    from torch import Tensor

FLOATS = ("BF16", "F16", "F32", "F64")
CHUNK = 1 << 18
"""Values decoded at a time, so that the temporaries stay in the processor's cache."""
DEVICE_CHUNK = 1 << 23
"""The same on a GPU, where launches cost more than cache misses."""


class Packed(ABC):
    """A weight that stays in its stored form, and is expanded only for the op that needs it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    """The narrowest type that holds the decoded values exactly."""

    @abstractmethod
    def decode(self, out: Tensor) -> None:
        """Write the values into `out`, which is contiguous, with plain torch ops."""

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """Everything that is stored, by the suffix that it has after the weight's name."""

    @abstractmethod
    def to(self, device: torch.device) -> Self: ...

    def rows(self, ids: Tensor) -> Tensor:
        """The values at these places on the first axis."""
        return decoded(self)[ids]

    def runs(self, step: int) -> Iterator[Tensor]:
        """All the values, `step` places of the first axis at a time."""
        yield from decoded(self).split(step)

    def by_library(self) -> Tensor:
        """The values from the format's own library where it has one: a second opinion on `decode`."""
        return decoded(self)

    def numel(self) -> int:
        return math.prod(self.shape)


class Rowwise(Packed):
    """A format whose blocks lie inside rows, so that any rows decode alone."""

    @abstractmethod
    def values(self, rows: slice | Tensor) -> Tensor:
        """In float32."""

    def decode(self, out: Tensor) -> None:
        step = max(1, (CHUNK if out.is_cpu else DEVICE_CHUNK) // math.prod(self.shape[1:]))
        for at in range(0, len(out), step):
            out[at : at + step] = self.values(slice(at, at + step)).to(self.dtype)

    def rows(self, ids: Tensor) -> Tensor:
        return self.values(ids).to(self.dtype)

    def runs(self, step: int) -> Iterator[Tensor]:
        for at in range(0, self.shape[0], step):
            yield self.values(slice(at, at + step)).to(self.dtype)


Weight: TypeAlias = Union["Tensor", Packed]


@dataclass(frozen=True)
class Entry:
    """A weight that has not been read yet."""

    shape: tuple[int, ...]
    format: str
    """A safetensors dtype such as `BF16`, or a packed format in lower case, such as `nf4`. LoRA adds `+lora`."""
    parts: Mapping[str, Stored]
    build: Callable[[dict[str, Any]], Weight] = itemgetter("")
    """Makes the weight from the tensors of `parts`, and from the weight of `base` under the key ""."""
    variant: str = ""
    """What else decides the values, such as a writer's convention or an adapter's scale."""
    base: Entry | None = None

    @classmethod
    def plain(cls, stored: Stored) -> Entry:
        return cls(stored.shape, stored.dtype, {"": stored})

    @classmethod
    def of(cls, values: Tensor) -> Entry:
        """Of float32 values that no file holds."""
        return cls(tuple(values.shape), "F32", {}, lambda _: values, digest({"": values}).hex())

    @property
    def packed(self) -> bool:
        return self.format[0].islower()

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values()) + (self.base.nbytes if self.base else 0)

    @property
    def identity(self) -> Hashable:
        """Equal for entries that read the same bytes of the same files in the same way."""
        return tuple(self.parts.items()), self.shape, self.format, self.variant, self.base and self.base.identity

    def load(self, mapped: bool = False) -> Weight:
        """Read it into host memory, or map it as `Stored.read` does."""
        tensors = {suffix: part.read(mapped) for suffix, part in self.parts.items()}
        return self.build({"": self.base.load(mapped), **tensors} if self.base else tensors)


Entries = dict[str, Entry]


def take_part(entries: Entries, key: str, weight: str) -> Stored:
    """Remove one of the tensors that a packed weight is stored as."""
    if key not in entries:
        raise CheckpointError(f"The packed weight {weight} is missing its tensor {key}.")
    return entries.pop(key).parts[""]


def tensors_of(weight: Weight) -> dict[str, Tensor]:
    return weight.tensors() if isinstance(weight, Packed) else {"": weight}


def decode_into(weight: Weight, out: Tensor) -> None:
    if isinstance(weight, Packed):
        weight.decode(out)
    else:
        out.copy_(weight)


def decoded(weight: Weight, dtype: torch.dtype | None = None) -> Tensor:
    """The values of any weight, on the device where it is."""
    if not isinstance(weight, Packed):
        return weight.to(dtype or weight.dtype)
    out = weight.tensors()[""].new_empty(weight.shape, dtype=dtype or weight.dtype)
    weight.decode(out)
    return out


def by_library(weight: Weight) -> Tensor:
    return weight.by_library() if isinstance(weight, Packed) else weight


def rows_of(weight: Weight, ids: Tensor) -> Tensor:
    return weight.rows(ids) if isinstance(weight, Packed) else weight.index_select(0, ids)


def digest(tensors: Mapping[str, Tensor]) -> bytes:
    """Of the stored bytes of a weight in host memory."""
    total = hashlib.sha256()
    for suffix, tensor in sorted(tensors.items()):
        total.update(f"{suffix}:{tensor.dtype}:{list(tensor.shape)}".encode())
        total.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return total.digest()


def joint_digest(digests: Mapping[str, bytes]) -> str:
    """Of a whole model. Golden files store it, so it must never change for the same weights."""
    return hashlib.sha256(b"".join(name.encode() + digests[name] for name in sorted(digests))).hexdigest()
