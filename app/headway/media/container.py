"""Opens a video with PyAV, so that it can reach nothing but the given file, and decodes its packets strictly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, dropwhile, takewhile
from typing import BinaryIO

import av
from av.packet import Packet
from av.stream import Disposition
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.errors import MediaError
from headway.media.cores import cores
from headway.media.framing import damaged, unreadable
from headway.media.resize import check_source_size

_CONTAINERS = "mov,matroska,avi,gif,h264,hevc,mpegts"
_PIXELS_PER_THREAD = 320 * 240
_MAX_THREADS = 4


@contextmanager
def open_stream(file: BinaryIO, limits: MediaLimits) -> Iterator[VideoStream]:
    """The file's first video stream, from its start. An FFmpeg error inside the block becomes a MediaError."""
    # FFmpeg counts padding, so its bound only stops huge allocations; the exact limit is checked on each size.
    bound = {"max_pixels": str(min(2 * limits.max_source_pixels + 2**20, 2**31 - 1))}
    file.seek(0)
    try:
        container = av.open(
            file,
            "r",
            options=bound,
            container_options={"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"},
            metadata_errors="ignore",
        )
    except av.FFmpegError:
        raise unreadable(file) from None
    with container:
        stream = next(
            (each for each in container.streams.video if Disposition.attached_pic not in each.disposition), None
        )
        if stream is None:
            raise MediaError(
                "The file has no video stream. Send the camera's recording, not its sound track.", "no_video_stream"
            )
        codec = stream.codec_context
        if codec is None:
            raise MediaError("The video's codec has no decoder here. Re-encode it as H.264.", "unsupported_codec")
        check_source_size((codec.height, codec.width), limits)
        codec.options = {**bound, "err_detect": "crccheck+explode"}
        codec.thread_type = "FRAME"  # slice threads turn off H.264's reports of damage
        codec.thread_count = max(1, min(cores(), _MAX_THREADS, codec.height * codec.width // _PIXELS_PER_THREAD))
        try:
            yield stream
        except av.FFmpegError as error:
            raise damaged(f"FFmpeg reports '{error.strerror}'") from None


def packets(stream: VideoStream, near: int | None = None) -> Iterator[Packet[VideoStream]]:
    """The packets in decoding order, from the start or from a keyframe `near` a stamp.

    A capture that joined a live stream shows nothing before its first keyframe, so those packets are left out.
    """
    assert isinstance(stream.container, av.container.InputContainer)
    if near is not None:
        stream.container.seek(near, stream=stream)
    # PyAV ends with an empty packet that has no time. Past it, it fails on streams that appeared in mid-file.
    stored = takewhile(lambda each: each.size or each.dts is not None, stream.container.demux(stream))
    return dropwhile(lambda each: not each.is_keyframe, (each for each in stored if each.size))


def decode(stream: VideoStream, run: Iterable[Packet[VideoStream]]) -> Iterator[VideoFrame]:
    """The frames of a run of packets that starts on a keyframe, in the order shown. Leaves the decoder reset."""
    for packet in chain(run, [None]):
        for frame in stream.codec_context.decode(packet):
            if frame.is_corrupt:
                raise damaged("a frame decodes with errors")
            yield frame
    stream.codec_context.flush_buffers()
