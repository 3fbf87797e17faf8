"""Counts a video's frames without decoding them, then decodes only the packets that chosen frames depend on.

This rests on each packet holding the one frame that its timestamp names. `PacketIndex.usable` says whether that is
to be expected, and `read` checks it on every frame that it decodes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, pairwise

from av.packet import Packet
from av.video.frame import PictureType, VideoFrame
from av.video.stream import VideoStream

from headway.media.container import decode, packets
from headway.media.framing import damaged, truncated
from headway.media.timeline import Timeline, stated_fps

# VP8 is absent because its hidden reference frames are packets of their own.
_FRAME_PER_PACKET = {"h264", "hevc", "av1", "vp9", "mpeg4", "mjpeg", "ffv1", "prores", "png", "rawvideo", "gif"}
_MAY_SHOW_NOTHING = {"vp9", "mpeg4"}  # a valid packet of these can hold a hidden or an uncoded frame
# A longer gap in an MP4 is jumped. Elsewhere packets are read and dropped, which is exact and costs microseconds each.
_SEEK_PAST_PACKETS = 1000


class MisleadingIndex(Exception):
    """The decoder's frames are not those that the packets promised."""


class PacketIndex:
    """One pass over a stream's packets, which also refuses a stream that has lost some."""

    def __init__(self, stream: VideoStream) -> None:
        self._stamps: list[int] = []  # of each packet, in decoding order
        self._keyframes: list[int] = []  # packet numbers
        shown: list[int] = []  # packet numbers
        count, last, plain = 0, (-(2**63), 0), True
        for count, packet in enumerate(packets(stream), 1):
            if packet.is_corrupt:
                raise damaged(f"part of packet {count} is missing")
            stamp = packet.pts
            if stamp is None:
                plain = False
                continue
            last = max(last, (stamp, packet.duration or 0))
            if packet.is_keyframe:
                self._keyframes.append(len(self._stamps))
                plain = plain and not _reconfigures(packet)
            if not packet.is_discard:  # hidden by an edit list
                shown.append(len(self._stamps))
            self._stamps.append(stamp)
        if len(self._stamps) == count:
            _check_length(stream, count, sum(last))
        self._last_duration = last[1]
        self._shown = sorted(shown, key=self._stamps.__getitem__)
        self._key_stamps = [self._stamps[number] for number in self._keyframes]
        self.usable = plain and bool(shown) and _stamps_name_frames(stream) and self._in_order()
        certain = self.usable and stream.codec_context.codec.canonical_name not in _MAY_SHOW_NOTHING
        self.promised = [self._stamps[number] for number in self._shown] if certain else []
        """The stamps of the frames that an undamaged stream is sure to show."""

    def _in_order(self) -> bool:
        """False for repeated stamps, a clock that restarts, and leading frames whose references were cut off."""
        return (
            len(set(self._stamps)) == len(self._stamps)
            and all(before < after for before, after in pairwise(self._key_stamps))
            and all(self._entry(number) in range(number + 1) for number in self._shown)
        )

    def _entry(self, number: int) -> int | None:
        """The keyframe to decode a packet from: the last shown before it. In an open GOP that is not the last read."""
        place = bisect_right(self._key_stamps, self._stamps[number])
        return self._keyframes[place - 1] if place else None

    def timeline(self, stream: VideoStream) -> Timeline:
        return Timeline.of(stream, [self._stamps[number] for number in self._shown], self._last_duration)

    def _runs(self, numbers: Sequence[int]) -> list[range]:
        """The stretches of packets, each from a keyframe, that the packets `numbers` need."""
        runs: list[range] = []
        for start, number in sorted((self._entry(number) or 0, number) for number in numbers):
            if runs and start <= runs[-1].stop:
                runs[-1] = range(runs[-1].start, max(runs[-1].stop, number + 1))
            else:
                runs.append(range(start, number + 1))
        return runs

    def _seek(self, stream: VideoStream, keyframe: int) -> Iterator[Packet[VideoStream]]:
        """The packets from number `keyframe` on. It aims one keyframe early, as FFmpeg may round a seek upwards."""
        stamp = self._stamps[keyframe]
        early = self._key_stamps[max(0, bisect_right(self._key_stamps, stamp) - 2)]
        return dropwhile(lambda packet: packet.pts != stamp, packets(stream, early))

    def read(self, stream: VideoStream, indices: Sequence[int]) -> Iterator[tuple[int, VideoFrame]]:
        """The frames at ascending `indices`, from a stream that has just been opened."""
        numbers = [self._shown[index] for index in indices]
        wanted = {self._stamps[number]: index for number, index in zip(numbers, indices, strict=True)}
        source, position = packets(stream), 0
        for run in self._runs(numbers):
            if run.start - position > _SEEK_PAST_PACKETS and stream.container.format.name.startswith("mov"):
                source, position = self._seek(stream, run.start), run.start
            needed = islice(source, run.start - position, run.stop - position)
            position, previous = run.stop, None
            for frame in decode(stream, _sparing(stream, needed, self._stamps[run.start], wanted)):
                if frame.pts is None or (previous is not None and frame.pts <= previous):
                    raise MisleadingIndex
                if previous is None and run.start and frame.pict_type != PictureType.I:
                    raise MisleadingIndex  # a keyframe in name only, as with periodic intra refresh
                previous = frame.pts
                if frame.pts in wanted:
                    yield wanted.pop(frame.pts), frame
        if wanted:
            raise MisleadingIndex


def _sparing(
    stream: VideoStream, run: Iterator[Packet[VideoStream]], first: int, wanted: dict[int, int]
) -> Iterator[Packet[VideoStream]]:
    """Leaves out frames shown before the run's `first` stamp, whose references lie outside the run.

    H.264 also passes over frames that are neither wanted nor referred to. HEVC's marks for those are not reliable.
    """
    codec = stream.codec_context
    spare = codec.name == "h264"
    for packet in run:
        if packet.pts is not None and packet.pts < first:
            continue
        if spare:
            codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        yield packet


def _reconfigures(packet: Packet[VideoStream]) -> bool:
    """Whether later packets depend on settings that this one brings. PyAV 15 cannot tell."""
    return hasattr(packet, "has_sidedata") and packet.has_sidedata("new_extradata")


def _stamps_name_frames(stream: VideoStream) -> bool:
    codec = stream.codec_context
    reordered_avi = stream.container.format.name == "avi" and codec.has_b_frames  # AVI stores no times of showing
    return codec.codec.canonical_name in _FRAME_PER_PACKET and not reordered_avi


def _check_length(stream: VideoStream, count: int, end: int) -> None:
    """An edit list also leaves fewer packets than the header lists, but then the video lasts as long as stated."""
    if count < stream.frames and stream.duration and stream.time_base:
        missing = ((stream.start_time or 0) + stream.duration - end) * stream.time_base
        if missing * stated_fps(stream) > 1.5:
            raise truncated(f"it holds {count} of the {stream.frames} frames that its header lists")
