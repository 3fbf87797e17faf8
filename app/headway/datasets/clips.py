"""One episode as a small MP4 of its own, made of the dataset's stored bytes without decoding them.

So the engine decodes the very frames that the dataset holds, once, whether it is in this process or behind a URL.
"""

import hashlib
import io
import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
import pyarrow.parquet as pq
from av.video.stream import VideoStream
from PIL import Image

from headway.config.settings import MediaLimits
from headway.datasets.episodes import Episode
from headway.datasets.lerobot import Camera, reading
from headway.errors import DatasetError, MediaError
from headway.media.container import open_stream, packets
from headway.media.frames import Pixels
from headway.media.framing import check_whole, damaged
from headway.media.images import read_image
from headway.media.resize import GridSizing
from headway.media.sampling import thin
from headway.media.video import sample_video
from headway.schema import Sampling

THUMBNAILS, THUMBNAIL_PIXELS = 4, 160 * 120
_SEEK_EARLY_SECONDS = 1.0  # A seek goes by decoding times, and may land after a frame that is shown later.
_PNG_START, _RGB_8_BITS = b"\x89PNG\r\n\x1a\n", b"\x08\x02"


class Cut(NamedTuple):
    places: list[int]
    """Where in the clip each frame of the episode is. Any others are there only because these refer to them."""
    frames: int
    digest: str


def _nearest(times: Sequence[float], episode: Episode, fps: float) -> list[int]:
    """For each frame of the episode, its place in the ascending `times`."""
    due, known = episode.start + np.arange(episode.length) / fps, np.array(times or [np.inf])
    places = np.searchsorted((known[:-1] + known[1:]) / 2, due)
    if (lost := (abs(known[places] - due) >= 0.5 / fps) | (np.diff(places, prepend=-1) == 0)).any():
        raise DatasetError(
            f"{episode.file} has no frame at {due[lost][0]:.3f} s, where frame {lost.argmax()} of the episode's "
            f"{episode.length} should be."
        )
    return places.tolist()


def _copy_packets(stream: VideoStream, episode: Episode, fps: float, target: BinaryIO) -> Cut:
    unit, origin = float(stream.time_base or 1), stream.start_time or 0
    near = origin + int((episode.start - _SEEK_EARLY_SECONDS) / unit)
    end = origin + (episode.start + episode.length / fps) / unit

    def run() -> Iterator["av.Packet[VideoStream]"]:
        return takewhile(lambda packet: (packet.dts or 0) <= end, packets(stream, max(origin, near)))

    stamps, keyframes = [], []
    for packet in run():
        if packet.pts is None:
            raise damaged("its frames have no times")
        keyframes += [packet.pts] * packet.is_keyframe
        stamps.append(packet.pts)
    shown = sorted(stamps)
    own = [shown[place] for place in _nearest([(stamp - origin) * unit for stamp in shown], episode, fps)]
    entry = max((stamp for stamp in keyframes if stamp <= own[0]), default=None)
    if entry is None:
        raise damaged("no keyframe comes before the episode")
    last = max(number for number, stamp in enumerate(stamps) if stamp <= own[-1])
    copied, digest = [], hashlib.sha256()
    # With no edit list, no frame is hidden.
    with av.open(target, "w", "mp4", options={"use_editlist": "0"}) as clip:
        try:
            output = clip.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            raise DatasetError(f"{episode.file} is not a video as LeRobot writes them: {error}.") from None
        for packet, stamp in islice(zip(run(), stamps, strict=True), stamps.index(entry), last + 1):
            if packet.is_corrupt:
                raise damaged("part of a frame is missing")
            if stamp >= entry:
                copied.append(stamp)
                digest.update(memoryview(packet))
                packet.stream = output
                clip.mux(packet)
    return Cut(np.searchsorted(sorted(copied), own).tolist(), len(copied), digest.hexdigest())


def _pictures(path: Path, episode: Episode, key: str) -> Iterator[bytes]:
    """The episode's stored images, a few at a time: one row group may hold gigabytes of them."""
    with reading(episode.file), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        edges = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))])
        group = int(np.searchsorted(edges, episode.start, "right")) - 1
        batches = file.iter_batches(16, range(group, file.num_row_groups), [key], use_threads=False)
        skip = int(episode.start - edges[group])
        for cell in islice((cell for batch in batches for cell in batch[key]), skip, skip + episode.length):
            if not (picture := (cell.as_py() or {}).get("bytes")):
                raise DatasetError(f"One of its rows in {episode.file} holds no image of {key}.")
            yield picture


def _plain_png(picture: bytes, limits: MediaLimits) -> bytes:
    """LeRobot stores 8-bit RGB PNG, which every decoder reads alike. Any other image is made into that."""
    if picture.startswith(_PNG_START) and picture[24:26] == _RGB_8_BITS:
        return picture
    file = io.BytesIO()
    Image.fromarray(read_image(io.BytesIO(picture), limits)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _copy_pictures(pictures: Iterator[bytes], length: int, target: BinaryIO) -> Cut:
    first, digest = next(pictures), hashlib.sha256()
    with av.open(target, "w", "mp4") as clip:
        output = clip.add_stream("png", 1)
        assert isinstance(output, VideoStream)
        output.pix_fmt, (output.width, output.height) = "rgb24", struct.unpack(">II", first[16:24])
        for number, picture in enumerate(chain([first], pictures)):
            digest.update(picture)
            packet = av.Packet(picture)
            packet.stream, packet.time_base, packet.is_keyframe = output, Fraction(1), True
            packet.pts, packet.dts, packet.duration = number, number, 1
            clip.mux(packet)
    return Cut(list(range(length)), length, digest.hexdigest())


def cut(root: Path, camera: Camera, episode: Episode, clip: BinaryIO, limits: MediaLimits) -> Cut:
    if not camera.is_video:
        pictures = (_plain_png(each, limits) for each in _pictures(root / episode.file, episode, camera.key))
        try:
            return _copy_pictures(pictures, episode.length, clip)
        except av.FFmpegError as error:
            raise DatasetError(f"Its images in {episode.file} are damaged: {error.strerror}.") from None
    with reading(episode.file):
        file = (root / episode.file).open("rb")
    with file:
        try:
            with open_stream(file, limits) as stream:
                return _copy_packets(stream, episode, camera.fps, clip)
        except (MediaError, DatasetError):
            check_whole(file)  # Only now, since the episodes before a truncation are whole.
            raise


def thumbnails(clip: BinaryIO, places: Sequence[int], limits: MediaLimits) -> bytes:
    frames: dict[int, Pixels] = {}
    chosen = Sampling(frame_indices=thin(places, THUMBNAILS))
    sample_video(clip, chosen, GridSizing(2, THUMBNAIL_PIXELS), limits, frames.__setitem__)
    strip = io.BytesIO()
    Image.fromarray(np.hstack([frames[place] for place in sorted(frames)])).save(strip, "JPEG", quality=70)
    return strip.getvalue()
