"""Paths, bytes, arrays and images as the files that the server reads."""

import io
import math
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image, ImageOps

from headway.config.settings import MediaLimits
from headway.errors import MediaError
from headway.media.arrays import ArrayFile, check_layout, is_npy
from headway.media.frames import Pixels, packed, size_of
from headway.media.resize import check_same_size
from headway.media.sampling import thin
from headway.schema import ProgressReply, Rollout, Sampling

File = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
Picture = File | NDArray[Any] | Image.Image
Source = Picture | Sequence[Picture]
Scored = TypeVar("Scored", bound=ProgressReply | Rollout)

_BYTES = bytes, bytearray, memoryview
_FILES = str, os.PathLike, io.IOBase, *_BYTES
_NO_LIMITS = MediaLimits(max_source_pixels=sys.maxsize)  # The server has its own.


def opened(file: File, stack: ExitStack) -> BinaryIO:
    """A file that can be read again from its start, as a retry must."""
    if isinstance(file, _BYTES):
        return io.BytesIO(file)
    if isinstance(file, io.TextIOBase):
        raise MediaError("The file is open as text. Open it with 'rb', or pass its path.", "unreadable_file")
    if isinstance(file, str | os.PathLike):
        try:
            file = stack.enter_context(open(file, "rb"))  # noqa: SIM115
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise MediaError(f"Cannot read {file!s:.300}: {cause}.", "unreadable_file") from None
    return file if file.seekable() else io.BytesIO(file.read())


def _is_array(picture: object) -> bool:
    return not isinstance(picture, (*_FILES, Image.Image))


def _frames(value: object) -> Pixels:
    """[T,H,W,3], once the server's own checks pass."""
    if not hasattr(value, "__array__"):
        raise MediaError(f"Cannot score a {type(value).__name__}. Send a path, bytes, a uint8 array or images.")
    array = np.asarray(value)
    check_layout(array.shape, array.dtype, _NO_LIMITS)
    return array if array.ndim == 4 else array[None]


def _frame(value: object) -> Pixels:
    frames = _frames(value)
    if len(frames) > 1:
        raise MediaError(f"The array holds {len(frames)} frames where one is expected. Send [H,W,3].", "bad_shape")
    return frames[0]


class _Npy(io.RawIOBase):
    """Frames of one size, read as a .npy file without being copied into one."""

    def __init__(self, frames: Sequence[Pixels]) -> None:
        shape, header = (len(frames), *frames[0].shape), io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
        self._frames, self._header, self._at = frames, header.getvalue(), 0
        self._size = len(self._header) + math.prod(shape)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        """Up to `size` bytes, from the header or from one frame, which may be a view in any order."""
        if size < 0:
            return self.readall()
        if self._at < len(self._header) or self._at >= self._size:
            data = self._header[self._at : self._at + size]
        else:
            index, within = divmod(self._at - len(self._header), self._frames[0].size)
            frame = self._frames[index]
            row, offset = divmod(within, frame[0].size)
            data = packed(frame[row : row + size // frame[0].size + 1]).tobytes()[offset : offset + size]
        self._at += len(data)
        return data


def encode(picture: Picture) -> bytes:
    """One frame as a file, without loss."""
    file = io.BytesIO()
    if isinstance(picture, Image.Image):
        try:  # BMP is the quickest to write. PNG carries palettes and alpha, for the server to judge.
            ImageOps.exif_transpose(picture).save(file, "BMP" if picture.mode == "RGB" else "PNG", compress_level=1)
        except (OSError, ValueError) as error:
            raise MediaError(f"The {picture.mode} image cannot be sent ({error}). Send a whole RGB one.") from None
    elif _is_array(picture):
        np.save(file, packed(_frame(picture)))
    else:
        with ExitStack() as stack:
            source = opened(cast(File, picture), stack)
            source.seek(0)
            return source.read()
    return file.getvalue()


@dataclass(frozen=True)
class Upload:
    """A rollout as a form's files. Frames that the server would thin away are left at home."""

    field: str
    files: Sequence[bytes | BinaryIO | _Npy]
    kept: list[int] | None = None
    total: int = 0

    @classmethod
    def of(cls, source: Source, sampling: Sampling, stack: ExitStack) -> "Upload":
        cap = None if sampling.frame_indices else sampling.frame_cap
        if isinstance(source, _FILES):
            file = opened(cast(File, source), stack)
            if not is_npy(file):
                return cls("video", [file])
            array = ArrayFile(file, _NO_LIMITS)
            if cap is None or array.count <= cap:
                return cls("frames", [file])
            kept = thin(range(array.count), cap)
            return cls("frames", [_Npy(list(array.read(kept)))], kept, array.count)
        pictures: list[Any]
        if isinstance(source, Image.Image):
            pictures = [source]
        else:
            pictures = list(source if isinstance(source, Sequence) else _frames(source))
        if not pictures:
            raise MediaError("The list is empty. Send at least one frame.", "empty")
        kept = thin(range(len(pictures)), cap)
        if not all(map(_is_array, pictures)):
            return cls("frames", [encode(pictures[index]) for index in kept], kept, len(pictures))
        frames = list(map(_frame, pictures))
        for index, frame in enumerate(frames):
            check_same_size(index, size_of(frame), size_of(frames[0]))
        return cls("frames", [_Npy([frames[index] for index in kept])], kept, len(frames))

    def parts(self, suffix: str = "") -> Iterable[tuple[str, Any]]:
        return ((self.field + suffix, ("upload", file)) for file in self.files)

    def restored(self, reply: Scored) -> Scored:
        """The reply as it would be had every frame been sent."""
        if self.kept is None or len(self.kept) == self.total:
            return reply
        whole = {"frame_indices": self.kept, "source_frames": self.total, "thinned": True}
        return cast(Scored, reply.model_validate(dict(reply) | whole))
