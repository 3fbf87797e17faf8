"""Finds out whether an HEVC stream stops in the middle of a frame.

MPEG-TS and bare streams state no lengths, and FFmpeg's HEVC decoder makes up the rest of a cut frame without a word.
But a whole frame never depends on the bytes after it, and a cut one does.
"""

import zlib
from itertools import chain, islice
from typing import BinaryIO, cast

from av.packet import Packet
from av.video.stream import VideoStream

from headway.config.settings import MediaLimits
from headway.media.container import decode, open_stream, packets
from headway.media.framing import truncated

_START_CODE = b"\0\0\1"
_LAST_SLICE_TYPE = 31


def may_hide_a_cut(stream: VideoStream) -> bool:
    return stream.codec_context.name == "hevc" and stream.container.format.name in ("hevc", "mpegts")


def check_tail(file: BinaryIO, limits: MediaLimits) -> None:
    """Decodes the end of the stream twice, with different bytes after it, and compares the pictures."""
    keyframes, last, tail = [0], 0, b""
    with open_stream(file, limits) as stream:
        for last, packet in enumerate(packets(stream)):
            tail = bytes(packet)
            if packet.is_keyframe:
                keyframes.append(last)
    unit = tail.rpartition(_START_CODE)[2]
    if not unit or unit[0] >> 1 > _LAST_SLICE_TYPE:  # something else began, so the picture data before it is whole
        return

    def checksums(filler: bytes) -> list[int]:
        with open_stream(file, limits) as stream:
            padded = cast("Packet[VideoStream]", Packet(tail + filler))
            # In an open GOP, the frames stored just after the last keyframe need the keyframe before it.
            run = chain(islice(packets(stream), keyframes[-2], last), [padded])
            return [zlib.crc32(frame.to_ndarray(format="gray").tobytes()) for frame in decode(stream, run)]

    if checksums(b"\x55" * 64) != checksums(b"\xaa" * 64):
        raise truncated("it ends inside a frame")
