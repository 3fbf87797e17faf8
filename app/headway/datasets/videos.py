"""Episodes of a camera that is stored as video. Their clips hold its packets."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, takewhile
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.packet import Packet
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.datasets.cuts import THUMBNAILS, Cut, Source, strip
from headway.datasets.episodes import Episode
from headway.datasets.lerobot import reading
from headway.datasets.pictures import write_pictures
from headway.errors import DatasetError, MediaError
from headway.media.container import decode, open_stream, packets
from headway.media.frames import Pixels
from headway.media.framing import check_whole, damaged
from headway.media.picture import Painter
from headway.media.sampling import thin

_MOST_REORDERED = 16  # frames. A seek goes by decoding times, and may land after a frame that is shown later.
_NON_IDR_SLICE = 1


class _Stretch:
    """The packets around an episode, in decoding order."""

    def __init__(self, stream: VideoStream, episode: Episode, fps: float) -> None:
        unit, origin = float(stream.time_base or 1), stream.start_time or 0
        due = episode.start + np.array(episode.moments or range(episode.length)) / fps
        near, end = origin + int((due[0] - _MOST_REORDERED / fps) / unit), origin + (due[-1] + 1 / fps) / unit
        self._packets: dict[int, Packet[VideoStream]] = {}
        for packet in takewhile(lambda each: (each.dts or 0) <= end, packets(stream, max(origin, near))):
            if packet.pts is None or self._packets.setdefault(packet.pts, packet) is not packet:
                raise damaged("its frames have no times of their own")
        self._numbers = {stamp: number for number, stamp in enumerate(self._packets)}
        self._keyframes = sorted(stamp for stamp, packet in self._packets.items() if packet.is_keyframe)
        self._stamps, shown = list(self._packets), sorted(self._packets)
        times = np.array([(stamp - origin) * unit for stamp in shown] or [np.inf])
        places = np.searchsorted((times[:-1] + times[1:]) / 2, due)
        if (lost := (abs(times[places] - due) >= 0.5 / fps) | (np.diff(places, prepend=-1) == 0)).any():
            raise DatasetError(
                f"{episode.file} has no frame at {due[lost][0]:.3f} s, where frame {lost.argmax()} of the episode's "
                f"{episode.length} should be."
            )
        self.own = [shown[place] for place in places]
        """The stamp of each of the episode's frames."""

    def entry(self, stamp: int) -> int:
        """The keyframe to decode a frame from."""
        if not (place := bisect_right(self._keyframes, stamp)):
            raise damaged("no keyframe comes before the episode")
        return self._keyframes[place - 1]

    def run(self, stamps: Sequence[int]) -> dict[int, Packet[VideoStream]]:
        """What it takes to decode these ascending frames in one go."""
        entry = self.entry(stamps[0])
        stored = self._stamps[self._numbers[entry] : max(map(self._numbers.__getitem__, stamps)) + 1]
        run = {stamp: self._packets[stamp] for stamp in stored if stamp >= entry}
        if any(packet.is_corrupt for packet in run.values()):
            raise damaged("part of a frame is missing")
        return run


def _is_open_gop(stream: VideoStream, keyframe: Packet[VideoStream]) -> bool:
    """After an H.264 keyframe that is not an IDR, frames name earlier ones, which a strict decoder takes for damage."""
    codec, data, at = stream.codec_context, bytes(keyframe), 0
    if codec.name != "h264" or not codec.extradata:
        return False
    width = (codec.extradata[4] & 3) + 1
    while at + width < len(data) and data[at + width] & 31 != _NON_IDR_SLICE:
        at += width + int.from_bytes(data[at : at + width])
    return at + width < len(data)


class _Video:
    def __init__(self, stream: VideoStream, fps: float, limits: MediaLimits) -> None:
        stream.codec_context.options["err_detect"] = "crccheck"  # So that it can start in an open GOP.
        self._stream, self._fps, self._limits, self._painter = stream, fps, limits, Painter(stream, limits)

    def _decoded(self, stretch: _Stretch, stamps: Sequence[int]) -> Iterator[Pixels]:
        for _, group in groupby(stamps, stretch.entry):
            wanted = list(group)
            for frame in decode(self._stream, stretch.run(wanted).values()):
                if wanted and frame.pts == wanted[0]:
                    wanted.pop(0)
                    yield self._painter.pixels(frame)
            if wanted:
                raise damaged("some of its frames do not decode")

    def cut(self, episode: Episode, frames: Sequence[int], target: BinaryIO) -> Cut:
        stretch = _Stretch(self._stream, episode, self._fps)
        stamps = [stretch.own[at] for at in frames]
        run = stretch.run(stamps)
        if _is_open_gop(self._stream, run[min(run)]):
            return write_pictures(self._decoded(stretch, stamps), len(stamps), target, self._limits)
        thumbnails = strip(list(self._decoded(stretch, thin(stamps, THUMBNAILS))))
        places = np.searchsorted(sorted(run), stamps).tolist()
        digest = hashlib.sha256(repr(places).encode())
        # With no edit list, no frame is hidden.
        with av.open(target, "w", "mp4", options={"use_editlist": "0"}) as clip:
            try:
                output = clip.add_stream_from_template(self._stream, opaque=True)
            except ValueError as error:
                raise DatasetError(f"{episode.file} is not a video as LeRobot writes them: {error}.") from None
            for packet in run.values():
                digest.update(memoryview(packet))
                packet.stream = output
                clip.mux(packet)
        return Cut(places, len(run), digest.hexdigest(), thumbnails)


@contextmanager
def open_video(root: Path, name: str, fps: float, limits: MediaLimits) -> Iterator[Source]:
    with reading(name):
        file = (root / name).open("rb")
    with file:
        try:
            with open_stream(file, limits) as stream:
                yield _Video(stream, fps, limits).cut
        except (MediaError, DatasetError):
            check_whole(file)  # Only now, since the episodes before a truncation are whole.
            raise
