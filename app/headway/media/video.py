"""A video file to the frames that a request asks for. This blocks, and may hang: servers use `Decoders`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import av
import numpy as np
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.media import hevc_tail, in_order
from headway.media.clip import Clip
from headway.media.container import open_stream
from headway.media.frames import Pixels, packed
from headway.media.framing import check_whole
from headway.media.picture import Painter
from headway.media.pipeline import Pipeline
from headway.media.resize import Sizing
from headway.media.seeking import MisleadingIndex, PacketIndex
from headway.media.timeline import Timeline
from headway.schema import Sampling

Reader = Callable[[VideoStream, Sequence[int]], Iterator[tuple[int, VideoFrame]]]


def sample_video(
    file: BinaryIO,
    sampling: Sampling,
    sizing: Sizing,
    limits: MediaLimits,
    keep: Callable[[int, Pixels], None],
    max_total_pixels: int | None = None,
) -> Clip:
    """Hands each chosen frame to `keep` with its index, resized, and returns the clip with `frames` left empty.

    If the file's index proves wrong the work starts over, so the last frame handed over for an index is the true one.
    Chosen frames that come to over `max_total_pixels` once resized are refused before any is handed over.
    """

    def sample(stream: VideoStream, timeline: Timeline, read: Reader) -> Clip:
        indices, thinned = timeline.select(sampling, limits)
        painter = Painter(stream, limits)
        frames = read(stream, sorted(set(indices)))
        pictures = ((index, partial(np.asarray, painter.pixels(frame))) for index, frame in frames)
        pipeline = Pipeline[Pixels](pictures, packed, sizing, len(indices), max_total_pixels)
        for index, pixels in pipeline:
            keep(index, pixels)
        times = [timeline.times[index] for index in indices]
        return Clip([], indices, times, len(timeline.times), pipeline.source_size, pipeline.size, thinned)

    check_whole(file)
    with open_stream(file, limits) as stream:
        packet_index = PacketIndex(stream)
        suspect = hevc_tail.may_hide_a_cut(stream)
    if suspect:
        hevc_tail.check_tail(file, limits)
    if packet_index.usable:
        # A decoding error may come from starting at a false keyframe; decoding in order gives the verdict.
        with open_stream(file, limits) as stream, suppress(MisleadingIndex, av.FFmpegError):
            return sample(stream, packet_index.timeline(stream), packet_index.read)
    with open_stream(file, limits) as stream:
        timeline = in_order.count(stream, packet_index.promised)
    with open_stream(file, limits) as stream:
        return sample(stream, timeline, in_order.read)
