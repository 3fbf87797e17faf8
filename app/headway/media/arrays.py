"""Frames from a .npy file, read piece by piece once its header has been checked."""

import io
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from headway.config.settings import MediaLimits
from headway.errors import MediaError
from headway.media.frames import Pixels, Size
from headway.media.resize import check_source_size

_GATHER_BYTES = 128 * 2**20
_READ_BYTES = 4 * 2**20
_PARSING = threading.Lock()
"""A header is parsed with `ast`, which in some Python 3.11 releases fails if two threads are in it at once."""


def is_npy(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def check_layout(shape: tuple[int, ...], dtype: np.dtype[Any], limits: MediaLimits) -> tuple[int, Size]:
    """The number and size of the frames in an array, which must be uint8 [T,H,W,3] or [H,W,3]."""
    if dtype != np.uint8:
        advice = "Scale it to 0..255 and convert" if dtype.kind == "f" else "Convert"
        raise MediaError(f"The array is {dtype.name}, not uint8. {advice} it with astype('uint8').", "bad_dtype")
    found = f"The array has shape {list(shape)!s:.80}"
    if len(shape) not in (3, 4):
        raise MediaError(f"{found}. Send [T,H,W,3], or [H,W,3] for one frame.", "bad_shape")
    if min(shape) <= 0:
        raise MediaError(f"{found}, so it is empty. Send at least one frame.", "empty")
    if shape[-1] == 4:
        raise MediaError(f"{found}, which looks like RGBA. Drop the alpha channel with array[..., :3].", "bad_shape")
    if shape[-1] != 3 and shape[-3] == 3:
        raise MediaError(f"{found}, which looks channels-first. Send np.moveaxis(array, -3, -1).", "bad_shape")
    if shape[-1] != 3:
        raise MediaError(f"{found}. Send [T,H,W,3], with grey repeated in all three channels.", "bad_shape")
    size = shape[-3], shape[-2]
    check_source_size(size, limits)
    return math.prod(shape[:-3]), size


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    frames: int
    size: Size
    start: int


def read_header(file: BinaryIO, limits: MediaLimits, any_number: bool = False) -> Header:
    """Of a whole .npy of frames, which must be uint8 unless `any_number`."""
    file.seek(0)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        with _PARSING:
            shape, fortran_order, dtype = read(file)
    except Exception:  # The header is a Python literal, and its parser fails in many ways.
        raise MediaError("The .npy header is damaged or missing. Write the file with numpy.save.", "damaged") from None
    shape, start = tuple(map(int, shape)), file.tell()
    frames, size = check_layout(shape, np.dtype(np.uint8) if any_number and dtype.kind in "iuf" else dtype, limits)
    stated, found = math.prod(shape) * dtype.itemsize, file.seek(0, io.SEEK_END) - start
    if found != stated:
        raise MediaError(
            f"The .npy header promises {stated:,} bytes of pixels, but {found:,} follow it. "
            "Send the whole of one array, as written by one call of numpy.save.",
            "truncated" if found < stated else "damaged",
        )
    return Header(shape, fortran_order, dtype, frames, size, start)


class ArrayFile:
    """A .npy file of `count` frames. Nothing in it is ever unpickled."""

    def __init__(self, file: BinaryIO, limits: MediaLimits) -> None:
        header = read_header(file, limits)
        self.count, self.size = header.frames, header.size
        self._file, self._start, self._fortran = file, header.start, header.fortran_order
        self._frame_bytes = math.prod(self.size) * 3

    def read(self, indices: Sequence[int]) -> Iterator[Pixels]:
        if self._fortran:
            batch = max(1, _GATHER_BYTES // self._frame_bytes)
            for first in range(0, len(indices), batch):
                yield from self._gather(list(indices[first : first + batch]))
        else:
            for index in indices:
                self._file.seek(self._start + index * self._frame_bytes)
                yield self._next(*self.size, 3)

    def _gather(self, indices: list[int]) -> Iterator[Pixels]:
        """In Fortran order time is the fastest axis, so each frame is spread over the whole file."""
        frames = np.empty((len(indices), self._frame_bytes), np.uint8)
        step = max(1, _READ_BYTES // self.count)
        self._file.seek(self._start)
        for first in range(0, self._frame_bytes, step):
            values = min(step, self._frame_bytes - first)
            frames[:, first : first + values] = self._next(values, self.count)[:, indices].T
        return (frame.reshape((*self.size, 3), order="F") for frame in frames)

    def _next(self, *shape: int) -> Pixels:
        return np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)
