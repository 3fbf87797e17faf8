"""Frames named by their content, and a store that holds any number of them in bounded memory."""

import hashlib
import os
import struct
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from headway.errors import Overloaded, Unavailable

Size = tuple[int, int]
"""Height, width."""
Pixels = NDArray[np.uint8]
"""RGB, [height, width, 3]."""

MEMORY_BYTES = 64 * 2**20


def size_of(pixels: Pixels) -> Size:
    return pixels.shape[0], pixels.shape[1]


def packed(pixels: Pixels) -> Pixels:
    """In C order. numpy copies a flipped or turned view three bytes at a time, which is far slower than by channel."""
    if pixels.strides[1:] == (3, 1):
        return np.ascontiguousarray(pixels)
    return np.stack(list(np.moveaxis(pixels, -1, 0)), -1, out=np.empty(pixels.shape, np.uint8))


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture. Frames with the same shape and pixels have the same `key`, and are equal."""

    key: bytes
    size: Size
    _load: Callable[[], Pixels] = field(compare=False, repr=False)

    @classmethod
    def of(cls, pixels: Pixels) -> Self:
        """A frame in memory. A view is copied; a whole array is taken over, and must not be changed afterwards."""
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise ValueError(f"A frame is uint8 [H,W,3], not {pixels.dtype} {list(pixels.shape)}.")
        owned = np.require(packed(pixels), requirements=["C_CONTIGUOUS", "WRITEABLE", "OWNDATA"])
        digest = hashlib.sha256(struct.pack("<3I", *owned.shape))
        digest.update(owned.data)
        return cls(digest.digest(), size_of(owned), lambda: owned)

    def pixels(self) -> Pixels:
        """The C-contiguous pixels, for reading only. Safe from any thread."""
        return self._load()


@contextmanager
def temporary_space() -> Iterator[None]:
    """Reports a failure to write a temporary file as the server's fault, not the request's."""
    try:
        yield
    except OSError as error:
        raise Overloaded(
            f"The server cannot write to its temporary folder ({error.strerror}). "
            "Try again later or with fewer frames, or point the server's TMPDIR at a larger disk.",
            "storage_full",
        ) from None


class _Spill:
    """An unlinked file of raw frames, closed when the last reference to it goes."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._end = 0
        weakref.finalize(self, self._file.close)

    def append(self, pixels: Pixels) -> Callable[[], Pixels]:
        start, data, written = self._end, pixels.data.cast("B"), 0
        while written < len(data):
            written += os.pwrite(self._file.fileno(), data[written:], start + written)
        self._end += written
        return partial(self._read, start, size_of(pixels))

    def _read(self, start: int, size: Size) -> Pixels:
        pixels = np.empty((*size, 3), np.uint8)
        if os.preadv(self._file.fileno(), [pixels.data], start) != pixels.nbytes:
            raise Unavailable("A frame could not be read back from the server's disk. Try again.", "storage_failed")
        return pixels


class FrameStore:
    """Keeps the first `memory_bytes` of frames in memory and the rest on disk. Frames may outlive their store."""

    def __init__(self, memory_bytes: int = MEMORY_BYTES) -> None:
        self.nbytes = 0
        """Bytes added so far, in memory and on disk together."""
        self._memory_bytes = memory_bytes
        self._spill: _Spill | None = None
        self._lock = threading.Lock()

    def add(self, pixels: Pixels) -> Frame:
        frame = Frame.of(pixels)
        with self._lock:
            if self.nbytes + pixels.nbytes > self._memory_bytes:
                with temporary_space():
                    self._spill = self._spill or _Spill()
                    frame = Frame(frame.key, frame.size, self._spill.append(frame.pixels()))
            self.nbytes += pixels.nbytes
        return frame
