"""Where a tensor's bytes lie in a file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path

import numpy as np

from headway.checkpoint.lazy import torch
from headway.errors import CheckpointError

PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
PICKLE_ADVICE = "is a pickle, which could run code: convert it to safetensors."
DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{name}{bits}" for kind, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)},
}
"""torch's name for each of safetensors' types."""


def _stamp(file: BufferedReader) -> tuple[int, int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None


@dataclass(frozen=True)
class File:
    """One version of a file. Two paths that lead to it are equal."""

    path: Path = field(compare=False)
    stamp: tuple[int, int, int, int]

    @classmethod
    def at(cls, path: Path) -> File:
        with _opened(path) as file:
            start = file.read(24)
            if start.startswith(b"version https://git-lfs"):
                raise CheckpointError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` there.")
            # torch.save writes a zip archive, and before that wrote this pickled number first.
            if path.suffix in PICKLES or start.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a")):
                raise CheckpointError(f"{path} {PICKLE_ADVICE}")
            return cls(path, _stamp(file))

    @property
    def size(self) -> int:
        return self.stamp[2]

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        with _opened(self.path) as file:
            yield file
            if _stamp(file) != self.stamp:
                raise CheckpointError(f"{self.path} changed while it was being read. Try again.")


@dataclass(frozen=True)
class Stored:
    file: File
    offset: int
    nbytes: int
    dtype: str
    shape: tuple[int, ...]

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """The file, at the tensor's first byte."""
        with self.file.open() as file:
            file.seek(self.offset)
            yield file

    def read(self, mapped: bool = False) -> torch.Tensor:
        """`mapped` reads only the pages that are used. It follows later edits of the file, so it is not for serving."""
        if self.dtype not in DTYPES:
            raise CheckpointError(f"{self.file.path} has a tensor of type {self.dtype}, which Headway does not read.")
        dtype = getattr(torch, DTYPES[self.dtype])
        with self.open() as file:
            if mapped and self.nbytes:
                pages = np.memmap(file, np.uint8, "c", self.offset, self.nbytes)
                return torch.from_numpy(pages).view(dtype).view(self.shape)
            tensor = torch.empty(self.shape, dtype=dtype)
            file.readinto(tensor.view(-1).view(torch.uint8).numpy().data)
            return tensor
