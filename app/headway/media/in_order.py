"""The slow, sure way through a video: decode every frame from the start, and count."""

from collections.abc import Iterator, Sequence

from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from headway.media.container import decode, packets
from headway.media.framing import damaged
from headway.media.timeline import Timeline


def count(stream: VideoStream, promised: Sequence[int]) -> Timeline:
    """The timeline of the frames that decode. It is an error if one of the `promised` stamps is not among them."""
    stamps, duration, interlaced = [], None, False
    for frame in decode(stream, packets(stream)):
        stamps.append(frame.pts)
        duration, interlaced = frame.duration, interlaced or frame.interlaced_frame
    known = sorted(stamp for stamp in stamps if stamp is not None)
    # Two fields may be two packets, and a stream that starts on a gradual refresh shows nothing at first.
    if known and not interlaced and len(stamps) < sum(stamp >= known[0] for stamp in promised):
        raise damaged(f"only {len(stamps)} of its {len(promised)} frames decode")
    stored_order = stream.container.format.name == "avi" and len(known) == len(stamps)  # AVI has no times of showing
    return Timeline.of(stream, known if stored_order else stamps, duration)


def read(stream: VideoStream, indices: Sequence[int]) -> Iterator[tuple[int, VideoFrame]]:
    """The frames at ascending `indices`, from a stream that has just been opened."""
    wanted = set(indices)
    for index, frame in enumerate(decode(stream, packets(stream))):
        if index in wanted:
            yield index, frame
        if index == indices[-1]:
            return
    raise damaged("it gives different frames each time it is decoded")
