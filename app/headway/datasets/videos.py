"""Episodes of a camera that is stored as video. Their clips hold its packets."""

from __future__ import annotations

import hashlib
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby, takewhile
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.packet import Packet
from av.video.frame import VideoFrame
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
_NON_IDR_SLICE, _ALL_INTRA = 1, b"\x88"  # The latter is first_mb_in_slice 0 and slice_type 7.


def _non_idr(stream: VideoStream, keyframe: Packet[VideoStream]) -> bytes:
    """For an H.264 keyframe that is not an IDR, the first byte of its first slice's header."""
    codec, data, at = stream.codec_context, memoryview(keyframe), 0
    if codec.name != "h264" or not codec.extradata:
        return b""
    width = (codec.extradata[4] & 3) + 1
    while at + width < len(data) and data[at + width] & 31 != _NON_IDR_SLICE:
        at += width + int.from_bytes(data[at : at + width])
    return bytes(data[at + width + 1 :][:1])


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
        # With periodic intra refresh there are keyframes in name only. Starting at one gives wrong pixels and no error.
        named = (stamp for stamp, packet in self._packets.items() if packet.is_keyframe)
        self._keyframes = sorted(x for x in named if _non_idr(stream, self._packets[x]) in (b"", _ALL_INTRA))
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

    def entry(self, stamp: int) -> int | None:
        """The keyframe to decode a frame from, if it is among these packets."""
        place = bisect_right(self._keyframes, stamp)
        return self._keyframes[place - 1] if place else None

    def run(self, stamps: Sequence[int]) -> dict[int, Packet[VideoStream]]:
        """What it takes to decode these ascending frames in one go."""
        entry = self.entry(stamps[0])
        assert entry is not None
        stored = self._stamps[self._numbers[entry] : max(map(self._numbers.__getitem__, stamps)) + 1]
        run = {stamp: self._packets[stamp] for stamp in stored if stamp >= entry}
        if any(packet.is_corrupt for packet in run.values()):
            raise damaged("part of a frame is missing")
        return run


class _InOrder:
    """Decodes a file from its start, and reads on from where it stopped."""

    def __init__(self, path: Path, limits: MediaLimits) -> None:
        self._path, self._limits, self._stack = path, limits, ExitStack()
        self._frames: Iterator[VideoFrame] = iter(())
        self._reached = math.inf

    def frames(self, first: int, last: int) -> Iterator[VideoFrame]:
        """They include those between two stamps. The caller stops at the last."""
        if first <= self._reached:
            self.close()
            with reading(self._path):
                file = self._stack.enter_context(self._path.open("rb"))
            stream = self._stack.enter_context(open_stream(file, self._limits))
            self._frames = decode(stream, packets(stream))
        self._reached = last
        return self._frames

    def close(self) -> None:
        self._stack.close()


class _Video:
    def __init__(self, stream: VideoStream, in_order: _InOrder, fps: float, limits: MediaLimits) -> None:
        stream.codec_context.options["err_detect"] = "crccheck"  # So that it can start in an open GOP.
        self._stream, self._in_order, self._fps, self._limits = stream, in_order, fps, limits
        self._painter = Painter(stream, limits)

    def _picked(self, frames: Iterator[VideoFrame], stamps: Sequence[int]) -> Iterator[Pixels]:
        for stamp in stamps:
            if not (frame := next((each for each in frames if each.pts == stamp), None)):
                raise damaged("some of its frames do not decode")
            yield self._painter.pixels(frame)

    def _decoded(self, stretch: _Stretch, stamps: Sequence[int]) -> Iterator[Pixels]:
        for _, group in groupby(stamps, stretch.entry):
            wanted = list(group)
            yield from self._picked(decode(self._stream, stretch.run(wanted).values()), wanted)
            self._stream.codec_context.flush_buffers()

    def cut(self, episode: Episode, frames: Sequence[int], target: BinaryIO) -> Cut:
        stretch = _Stretch(self._stream, episode, self._fps)
        stamps = [stretch.own[at] for at in frames]
        if stretch.entry(stamps[0]) is None:
            pictures = self._picked(self._in_order.frames(stamps[0], stamps[-1]), stamps)
            return write_pictures(pictures, len(stamps), target, self._limits)
        run = stretch.run(stamps)
        if _non_idr(self._stream, run[min(run)]):  # An open GOP names earlier frames, which a server takes for damage.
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
            with open_stream(file, limits) as stream, closing(_InOrder(root / name, limits)) as in_order:
                yield _Video(stream, in_order, fps, limits).cut
        except (MediaError, DatasetError):
            check_whole(file)  # Only now, since the episodes before a truncation are whole.
            raise
