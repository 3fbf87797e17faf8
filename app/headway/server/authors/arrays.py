"""Frames of any numeric type, as the authors' server reads them: clipped to 0..255 and truncated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from headway.errors import MediaError
from headway.media.arrays import Header
from headway.media.frames import temporary_space
from headway.server.multipart import spool

VALUES_AT_ONCE = 2**19
UINT8 = np.dtype(np.uint8)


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
