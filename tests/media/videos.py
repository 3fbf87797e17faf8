"""Writes videos of test cards, and reads videos in this process."""

import io
import tempfile
from dataclasses import replace
from fractions import Fraction

import av

from headway.config.settings import MediaLimits
from headway.media.frames import Frame
from headway.media.video import sample_video
from headway.schema import ProgressOptions
from tests.media.cards import draw_card

LIMITS = MediaLimits()
QUIET = {"libx265": {"x265-params": "log-level=none"}, "libvpx-vp9": {"cpu-used": "8", "crf": "20"}}


def encode(pictures, container="mp4", codec="libx264", *, fps=30, stamps=None, muxer=None, prepare=None, **options):
    """A video of RGB pictures, or of that many cards. `stamps` are in frames; `prepare` may change the stream."""
    pictures = [draw_card(number) for number in range(pictures)] if isinstance(pictures, int) else pictures
    frames = [each if isinstance(each, av.VideoFrame) else av.VideoFrame.from_ndarray(each) for each in pictures]
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=muxer) as output:
        stream = output.add_stream(codec, fps, {**QUIET.get(codec, {}), **options})
        stream.height, stream.width = frames[0].height, frames[0].width
        stream.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = stamps[number] if stamps else number, 1 / Fraction(fps)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def remux(video, change=lambda packets: None, **muxer):
    """The same packets in a new MP4, once `change` has had their list."""
    with tempfile.NamedTemporaryFile() as file:  # faststart opens its output again, by name
        with av.open(io.BytesIO(video)) as source, av.open(file.name, "w", "mp4", options=muxer) as output:
            stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
            packets = [packet for packet in source.demux(video=0) if packet.size]
            change(packets)
            for packet in packets:
                packet.stream = stream
                output.mux(packet)
        return file.read()


def packet_spans(video):
    """(position, size) of each video packet, in the order stored."""
    with av.open(io.BytesIO(video)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def read(video, sizing=lambda source: source, limits=LIMITS, **fields):
    """The clip, at its source size and unthinned unless the arguments say otherwise."""
    sampling, kept = ProgressOptions(**{"mode": "prefix", **fields}), {}
    clip = sample_video(io.BytesIO(video), sampling, sizing, limits, kept.__setitem__)
    return replace(clip, frames=[Frame.of(kept[index]) for index in clip.indices])
