"""A decoded frame as a player shows it: in RGB by its own colour tags, and upright."""

from typing import cast

import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.sidedata.sidedata import Type as SideData
from av.video.frame import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.errors import MediaError
from headway.media.frames import Pixels
from headway.media.resize import check_source_size

_BT601 = 5
# H.273 matrix codes to swscale's. They are always passed, since PyAV before 17 ignores the tags.
_MATRICES = {0: _BT601, 1: 1, 2: _BT601, 3: _BT601, 4: 4, 5: _BT601, 6: _BT601, 7: 7, 9: 9}
_PQ_TRANSFER = 16


class Painter:
    """Converts the frames of one stream, setting the converter up once."""

    def __init__(self, stream: VideoStream, limits: MediaLimits) -> None:
        self._codec, self._limits = stream.codec_context, limits
        self._reformatter = VideoReformatter()

    def pixels(self, frame: VideoFrame) -> Pixels:
        check_source_size((frame.height, frame.width), self._limits)
        if frame.colorspace not in _MATRICES or self._codec.color_trc == _PQ_TRANSFER:
            kind = "HDR10 (PQ)" if frame.colorspace in _MATRICES else f"coded with colour matrix {frame.colorspace}"
            raise MediaError(
                f"The video is {kind}, which cannot be turned into ordinary RGB here. Convert it to BT.709.",
                "unsupported_colour",
            )
        rgb = self._reformatter.reformat(
            frame,
            format="rgb24",
            src_colorspace=_MATRICES[frame.colorspace],
            src_color_range=ColorRange.JPEG if frame.color_range == ColorRange.JPEG else ColorRange.MPEG,
            dst_colorspace=_BT601,
            dst_color_range=ColorRange.JPEG,
        )
        pixels = cast(Pixels, rgb.to_ndarray())
        # In PyAV 15, `frame.side_data` ties the frame into a cycle, so that it waits for the garbage collector.
        matrix = SideDataContainer(frame).get(SideData.DISPLAYMATRIX)  # type: ignore[call-arg]
        return pixels if matrix is None else _upright(pixels, bytes(matrix))


def _upright(pixels: Pixels, display_matrix: bytes) -> Pixels:
    """The matrix shows the stored point (x, y) at (a x + c y, b x + d y). Its angle alone would miss a mirror."""
    terms = np.frombuffer(display_matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    a, b, c, d = np.sign(terms).astype(int) * (abs(terms) > 0.01 * abs(terms).max())
    if not (b or c):
        return pixels[:: d or 1, :: a or 1]
    if not (a or d):
        return pixels.transpose(1, 0, 2)[:: b or 1, :: c or 1]
    raise MediaError(
        "The video is tagged to be shown at an angle that is no multiple of 90 degrees. Re-encode it upright.",
        "unsupported_rotation",
    )
