"""The one interface behind every storage format."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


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

    def numel(self) -> int:
        return math.prod(self.shape)


Weight = Tensor | Packed


@dataclass(frozen=True)
class Entry:
    """A weight that has not been read yet."""

    shape: tuple[int, ...]
    format: str
    """A safetensors dtype such as `BF16`, or a packed format in lower case, such as `nf4`."""
    nbytes: int
    load: Callable[[], Weight]
    """Reads it into host memory."""

    @property
    def packed(self) -> bool:
        return self.format[0].islower()


Entries = dict[str, Entry]


def tensors_of(weight: Weight) -> dict[str, Tensor]:
    return weight.tensors() if isinstance(weight, Packed) else {"": weight}


def decode_into(weight: Weight, out: Tensor) -> None:
    if isinstance(weight, Packed):
        weight.decode(out)
    else:
        out.copy_(weight)


def decoded(weight: Weight, dtype: torch.dtype | None = None) -> Tensor:
    """The values of any weight, on the device where it is."""
    if isinstance(weight, Tensor):
        return weight.to(dtype or weight.dtype)
    out = weight.tensors()[""].new_empty(weight.shape, dtype=dtype or weight.dtype)
    weight.decode(out)
    return out


def rows_of(weight: Weight, ids: Tensor) -> Tensor:
    return weight.rows(ids) if isinstance(weight, Packed) else weight.index_select(0, ids)


def digest(weight: Weight) -> bytes:
    """Of the stored bytes of a weight in host memory."""
    total = hashlib.sha256()
    for suffix, tensor in sorted(tensors_of(weight).items()):
        total.update(f"{suffix}:{tensor.dtype}:{list(tensor.shape)}".encode())
        total.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return total.digest()


def joint_digest(digests: Mapping[str, bytes]) -> str:
    """Of a whole model. Golden files store it, so it must never change for the same weights."""
    return hashlib.sha256(b"".join(name.encode() + digests[name] for name in sorted(digests))).hexdigest()
