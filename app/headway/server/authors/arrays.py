"""Frames of any numeric type, as the authors' server reads them: clipped to 0..255 and truncated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from headway.config.settings import MediaLimits
from headway.errors import MediaError
from headway.media.arrays import check_layout
from headway.media.frames import temporary_space
from headway.server.multipart import spool

VALUES_AT_ONCE = 2**19
UINT8 = np.dtype(np.uint8)


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    frames: int
    start: int


def read_header(file: BinaryIO, limits: MediaLimits) -> Header:
    file.seek(0)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
    except Exception:  # The header is a Python literal, and its parser fails in many ways.
        raise MediaError("The frames are not a .npy file. Write them with numpy.save.", "damaged") from None
    frames, _ = check_layout(shape, UINT8 if dtype.kind in "iuf" else dtype, limits)
    start = file.tell()
    if file.seek(0, 2) - start != math.prod(shape) * dtype.itemsize:
        raise MediaError("The .npy is not as long as its header says. Send the whole of one array.", "damaged")
    return Header(shape, fortran_order, dtype, frames, start)


@contextmanager
def as_uint8(file: BinaryIO, header: Header) -> Iterator[BinaryIO]:
    """The same array as a uint8 .npy, converted a piece at a time."""
    if header.dtype == UINT8:
        yield file
        return
    with temporary_space(), spool() as copy:
        npy.write_array_header_1_0(copy, {"descr": "|u1", "fortran_order": header.fortran_order, "shape": header.shape})
        file.seek(header.start)
        brightest = -math.inf
        while data := file.read(VALUES_AT_ONCE * header.dtype.itemsize):
            values = np.frombuffer(data, header.dtype).astype(np.float64)
            if not np.isfinite(values).all():
                raise MediaError("The frames hold NaN or infinity. Send pixels in 0..255.", "bad_dtype")
            brightest = max(brightest, values.max())
            copy.write(values.clip(0, 255).astype(np.uint8).data)
        if header.dtype.kind == "f" and brightest <= 1:
            raise MediaError(
                f"The frames are {header.dtype.name} with a maximum of {brightest:.3g}, so they would be scored as "
                "black. Scale them to 0..255.",
                "bad_dtype",
            )
        yield copy
