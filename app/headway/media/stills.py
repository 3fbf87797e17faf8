"""Clips and single frames from arrays and image files."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, BinaryIO

from numpy.typing import NDArray

from headway.config.settings import MediaLimits
from headway.errors import MediaError, RequestError
from headway.media.arrays import ArrayFile, check_layout, is_npy
from headway.media.clip import Clip
from headway.media.frames import FrameStore, Pixels, Size
from headway.media.images import read_image, stored_size
from headway.media.pipeline import Pipeline
from headway.media.resize import Sizing, check_same_size
from headway.media.sampling import choose
from headway.schema import Channels, Sampling


def read_frames(
    files: Sequence[BinaryIO],
    sampling: Sampling,
    sizing: Sizing,
    limits: MediaLimits,
    max_total_pixels: int | None = None,
) -> Clip:
    """A clip from one .npy of frames, or from files that each hold one frame and can be read at the same time."""
    if not files:
        raise MediaError("No frames were sent. Send one .npy, or one image file for each frame.", "empty")
    array = ArrayFile(files[0], limits) if len(files) == 1 and is_npy(files[0]) else None
    if not any(map(is_npy, files)):
        require_rgb(sampling, "Image files")

    def read(indices: Sequence[int]) -> Iterable[Callable[[], Pixels]]:
        if array:
            return (partial(_rgb, each, sampling.channels) for each in array.read(indices))
        # Frames that are thinned away are checked too, by their headers; EXIF may yet swap the sides of those.
        sizes = [_header_size(file, limits) for file in files]
        for index, size in enumerate(sizes):
            if size[::-1] != sizes[0]:
                check_same_size(index, size, sizes[0])
        return (partial(read_still, files[index], sampling.channels, limits) for index in indices)

    return _clip(array.count if array else len(files), read, sampling, sizing, limits, max_total_pixels)


def read_array(
    array: NDArray[Any], sampling: Sampling, sizing: Sizing, limits: MediaLimits, max_total_pixels: int | None = None
) -> Clip:
    """A clip from uint8 [T,H,W,3] or [H,W,3]. The clip keeps no reference to the array."""
    count, _ = check_layout(array.shape, array.dtype, limits)
    frames = array if array.ndim == 4 else array[None]
    return _clip(
        count,
        lambda at: (partial(_rgb, frames[index], sampling.channels) for index in at),
        sampling,
        sizing,
        limits,
        max_total_pixels,
    )


def read_still(file: BinaryIO, channels: Channels, limits: MediaLimits) -> Pixels:
    """One image, or a .npy of one frame, at its own size. `channels` describes arrays only."""
    if not is_npy(file):
        return read_image(file, limits)
    return _rgb(next(_single(file, limits).read([0])), channels)


def require_rgb(sampling: Sampling, kind: str) -> None:
    if sampling.channels != "rgb":
        raise RequestError(
            f"{kind} state their own channel order, so channels=bgr is for arrays only. Leave it out.", "invalid_field"
        )


def _rgb(pixels: Pixels, channels: Channels) -> Pixels:
    return pixels if channels == "rgb" else pixels[..., ::-1]


def _single(file: BinaryIO, limits: MediaLimits) -> ArrayFile:
    array = ArrayFile(file, limits)
    if array.count != 1:
        raise MediaError(f"The array holds {array.count} frames where one is expected. Send [H,W,3].", "bad_shape")
    return array


def _header_size(file: BinaryIO, limits: MediaLimits) -> Size:
    return _single(file, limits).size if is_npy(file) else stored_size(file, limits)


def _clip(
    total: int,
    read: Callable[[Sequence[int]], Iterable[Callable[[], Pixels]]],
    sampling: Sampling,
    sizing: Sizing,
    limits: MediaLimits,
    max_total_pixels: int | None,
) -> Clip:
    if timed := [name for name in ("fps", "start", "end") if getattr(sampling, name) is not None]:
        raise RequestError(
            f"Arrays and images have no frame rate, so {' and '.join(timed)} cannot apply. "
            "Choose frames with frame_indices or max_frames.",
            "invalid_field",
        )
    indices, thinned = choose(range(total), total, sampling, limits)
    wanted = sorted(set(indices))
    pictures = zip(wanted, read(wanted), strict=True)
    pipeline = Pipeline(pictures, FrameStore().add, sizing, len(indices), max_total_pixels)
    frames = dict(pipeline)
    return Clip([frames[at] for at in indices], indices, None, total, pipeline.source_size, pipeline.size, thinned)
