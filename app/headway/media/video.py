"""A video file to the frames that a request asks for. This blocks, and may hang: servers use `Decoders`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO

import av
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.media.clip import Clip
from headway.media.container import decode, open_stream, packets
from headway.media.frames import Pixels, size_of
from headway.media.framing import check_whole, damaged
from headway.media.picture import Painter
from headway.media.resize import Sizing, check_same_size, check_source_size, resize
from headway.media.seeking import MisleadingIndex, PacketIndex
from headway.media.timeline import Timeline
from headway.schema import Sampling

Reader = Callable[[VideoStream, Sequence[int]], Iterator[tuple[int, VideoFrame]]]


def sample_video(
    file: BinaryIO, sampling: Sampling, sizing: Sizing, limits: MediaLimits, keep: Callable[[int, Pixels], None]
) -> Clip:
    """Hands each chosen frame to `keep` with its index, resized, and returns the clip with `frames` left empty.

    If the file's index proves wrong the work starts over, so the last frame handed over for an index is the true one.
    """

    def sample(stream: VideoStream, timeline: Timeline, read: Reader) -> Clip:
        indices, thinned = timeline.select(sampling, limits)
        painter, source_size = Painter(stream), None
        for index, frame in read(stream, sorted(set(indices))):
            check_source_size((frame.height, frame.width), limits)
            pixels = painter.pixels(frame)
            source_size = source_size or size_of(pixels)
            check_same_size(index, size_of(pixels), source_size)
            keep(index, resize(pixels, sizing(source_size)))
        assert source_size
        times = [timeline.times[index] for index in indices]
        return Clip([], indices, times, len(timeline.times), source_size, sizing(source_size), thinned)

    check_whole(file)
    with open_stream(file, limits) as stream:
        packet_index = PacketIndex(stream)
    if packet_index.usable:
        # A decoding error may come from starting at a false keyframe; decoding in order gives the verdict.
        with open_stream(file, limits) as stream, suppress(MisleadingIndex, av.FFmpegError):
            return sample(stream, packet_index.timeline(stream), packet_index.read)
    with open_stream(file, limits) as stream:
        timeline = _count_in_order(stream)
    with open_stream(file, limits) as stream:
        return sample(stream, timeline, _read_in_order)


def _count_in_order(stream: VideoStream) -> Timeline:
    stamps, duration = [], None
    for frame in decode(stream, packets(stream)):
        stamps.append(frame.pts)
        duration = frame.duration
    if stream.container.format.name == "avi" and None not in stamps:
        stamps.sort(key=lambda stamp: stamp or 0)  # AVI stamps frames in the order stored
    return Timeline.of(stream, stamps, duration)


def _read_in_order(stream: VideoStream, indices: Sequence[int]) -> Iterator[tuple[int, VideoFrame]]:
    wanted = set(indices)
    for index, frame in enumerate(decode(stream, packets(stream))):
        if index in wanted:
            yield index, frame
        if index == indices[-1]:
            return
    raise damaged("it gives different frames each time it is decoded")
