"""Counts a video's frames without decoding them, then decodes only the packets that chosen frames depend on.

This rests on each packet holding the one frame that its timestamp names. `PacketIndex.usable` says whether that is
to be expected, and `read` checks it on every frame that it decodes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, compress, dropwhile, islice

import numpy as np
from av.packet import Packet
from av.video.frame import PictureType, VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from headway.media.container import decode, packets
from headway.media.framing import damaged, truncated
from headway.media.timeline import Timeline, stated_fps

# VP8 is absent because its hidden reference frames are packets of their own.
_FRAME_PER_PACKET = {"h264", "hevc", "av1", "vp9", "mpeg4", "mjpeg", "ffv1", "prores", "png", "rawvideo", "gif"}
_MAY_SHOW_NOTHING = {"vp9", "mpeg4"}  # a valid packet of these can hold a hidden or an uncoded frame
# A longer gap in an MP4 is jumped. Elsewhere packets are read and dropped, which is exact and costs microseconds each.
_SEEK_PAST_PACKETS = 50


class MisleadingIndex(Exception):
    """The decoder's frames are not those that the packets promised."""


class PacketIndex:
    """What each of a stream's packets shows and needs. Making it refuses a stream that has lost some."""

    def __init__(self, stream: VideoStream) -> None:
        rows, rest = _listed(stream)
        count, last, plain = len(rows), (-(2**63), 0), True
        for packet in rest:
            count += 1
            if packet.is_corrupt:
                raise damaged(f"part of packet {count} is missing")
            stamp, is_keyframe = packet.pts, packet.is_keyframe
            if stamp is None or (is_keyframe and _reconfigures(packet)):
                plain = False
            if stamp is not None:
                last = max(last, (stamp, packet.duration or 0))
                rows.append((stamp, is_keyframe, packet.is_discard))
        if len(rows) == count:
            _check_length(stream, count, sum(last))
        stamps, keys, hidden = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, 3).T
        keyframes, shown = np.flatnonzero(keys), np.flatnonzero(hidden == 0)  # An edit list may hide packets.
        self._last_duration = last[1]
        self._stamps: list[int] = stamps.tolist()  # of each packet, in decoding order
        self._keyframes: list[int] = keyframes.tolist()  # packet numbers
        self._key_stamps: list[int] = stamps[keyframes].tolist()
        self._shown = shown[stamps[shown].argsort(kind="stable")]  # packet numbers
        self._shown_stamps: list[int] = stamps[self._shown].tolist()
        self.usable = plain and _stamps_name_frames(stream) and _in_order(stamps, keyframes, self._shown)
        certain = self.usable and stream.codec_context.codec.canonical_name not in _MAY_SHOW_NOTHING
        self.promised = self._shown_stamps if certain else []
        """The stamps of the frames that an undamaged stream is sure to show."""

    def _entry(self, number: int) -> int:
        """The keyframe to decode a packet from: the last shown before it. In an open GOP that is not the last read."""
        return self._keyframes[bisect_right(self._key_stamps, self._stamps[number]) - 1]

    def timeline(self, stream: VideoStream) -> Timeline:
        return Timeline.of(stream, self._shown_stamps, self._last_duration)

    def _runs(self, numbers: Sequence[int], bridged: int) -> list[list[int]]:
        """What the packets `numbers` need, in runs that each start on a keyframe and skip up to `bridged` at a time."""
        runs: list[list[int]] = []
        stop = 0
        for start, number in sorted((self._entry(number), number) for number in numbers):
            if not runs or start - stop > bridged:
                runs.append([])
            runs[-1] += range(max(start, stop), number + 1)
            stop = max(stop, number + 1)
        return runs

    def _seek(self, stream: VideoStream, keyframe: int) -> Iterator[Packet[VideoStream]]:
        """The packets from number `keyframe` on. It aims one keyframe early, as FFmpeg may round a seek upwards."""
        stamp = self._stamps[keyframe]
        early = self._key_stamps[max(0, bisect_right(self._key_stamps, stamp) - 2)]
        return dropwhile(lambda packet: packet.pts != stamp, packets(stream, early))

    def read(self, stream: VideoStream, indices: Sequence[int]) -> Iterator[tuple[int, VideoFrame]]:
        """The frames at ascending `indices`, from a stream that has just been opened."""
        wanted = {self._shown_stamps[index]: index for index in indices}
        numbers = self._shown[list(indices)].tolist()
        # An AV1 keyframe resets the decoder by itself. Not draining it before each one keeps its threads at work.
        bridged = _SEEK_PAST_PACKETS if _is_av1(stream) else 0
        # The first packet follows nothing that needs a reset, and the edit list of a trimmed file hides its frame.
        resets = {self._stamps[entry] for entry in map(self._entry, numbers) if entry and bridged}
        source, position = packets(stream), 0
        for run in self._runs(numbers, bridged):
            if run[0] - position > _SEEK_PAST_PACKETS and _is_mp4(stream):
                source, position = self._seek(stream, run[0]), run[0]
            needed = compress(islice(source, run[-1] + 1 - position), np.isin(np.arange(position, run[-1] + 1), run))
            position, previous = run[-1] + 1, None
            for frame in decode(stream, _sparing(stream, needed, [self._stamps[each] for each in run], wanted)):
                if frame.pts is None or (previous is not None and frame.pts <= previous):
                    raise MisleadingIndex
                if previous is None and run[0] and frame.pict_type != PictureType.I:
                    raise MisleadingIndex  # a keyframe in name only, as with periodic intra refresh
                previous = frame.pts
                if frame.key_frame:
                    resets.discard(frame.pts)
                if frame.pts in wanted:
                    yield wanted.pop(frame.pts), frame
        if wanted or resets:
            raise MisleadingIndex


def _is_mp4(stream: VideoStream) -> bool:
    return stream.container.format.name.startswith("mov")


def _is_av1(stream: VideoStream) -> bool:
    return stream.codec_context.codec.canonical_name == "av1"


def _listed(stream: VideoStream) -> tuple[list[tuple[int, bool, bool]], Iterator[Packet[VideoStream]]]:
    """(stamp, is a keyframe, is hidden) for the packets that need not be read, and the packets after those.

    An MP4's header lists times of decoding, and for AV1 those are the times of showing. The packets from the last
    keyframe on are read all the same, which shows that they are there, and that the times agree.
    """
    entries = getattr(stream, "index_entries", ()) if _is_mp4(stream) and _is_av1(stream) else ()  # not in PyAV 15
    rows = [(entry.timestamp, entry.is_keyframe, entry.is_discard) for entry in entries]
    last = next((number for number in reversed(range(len(rows))) if rows[number][1]), 0)
    if not last or rows[0] != (0, True, False) or len(rows) != stream.frames:
        return [], packets(stream)
    rest = packets(stream, rows[last][0])
    first = next(rest, None)
    if first is not None and (first.pts, first.pos) == (rows[last][0], entries[last].pos):
        return rows[:last], chain([first], rest)
    return [], packets(stream, 0)


def _in_order(stamps: NDArray[np.int64], keyframes: NDArray[np.intp], shown: NDArray[np.intp]) -> bool:
    """False for repeated stamps, a clock that restarts, and leading frames whose references were cut off."""
    key_stamps = stamps[keyframes]
    if not (len(shown) and np.diff(np.sort(stamps)).all() and (key_stamps[:-1] < key_stamps[1:]).all()):
        return False
    places = np.searchsorted(key_stamps, stamps[shown], "right")
    return bool(places.all() and (keyframes[places - 1] <= shown).all())


def _sparing(
    stream: VideoStream, run: Iterator[Packet[VideoStream]], stamps: list[int], wanted: dict[int, int]
) -> Iterator[Packet[VideoStream]]:
    """Checks a run's `stamps`, and leaves out frames shown before its first, whose references lie outside the run.

    H.264 also passes over frames that are neither wanted nor referred to. HEVC's marks for those are not reliable.
    """
    codec = stream.codec_context
    spare = codec.name == "h264"
    for packet, stamp in zip(run, stamps, strict=False):
        if packet.pts != stamp:
            raise MisleadingIndex  # as when an AV1 encoder has set the times of decoding apart from those of showing
        if stamp < stamps[0]:
            continue
        if spare:
            codec.skip_frame = "DEFAULT" if stamp in wanted else "NONREF"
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
