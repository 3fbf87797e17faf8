import random
from functools import cache

import av
import numpy as np
import pytest

from headway.config.settings import MediaLimits
from headway.errors import MediaError, RequestError, TooLarge
from headway.media import container, in_order, seeking
from headway.media.resize import GridSizing
from tests.media.cards import draw_card, read_cards
from tests.media.videos import encode, packet_spans, read, remux

COUNT = 48
OPEN_GOP = {"x264-params": "keyint=8:open-gop=1:b-adapt=0:bframes=3:scenecut=0"}
JOINABLE = {"mpegts_flags": "initial_discontinuity"}
FRAGMENTS = {"movflags": "frag_keyframe+skip_trailer", "min_frag_duration": "400000"}
KINDS = {
    "h264": ("mp4", "libx264", {"g": "12", "muxer": {"movflags": "frag_keyframe+empty_moov+skip_trailer"}}),
    "h264 open GOP": ("mp4", "libx264", OPEN_GOP),
    "h264 intra refresh": ("mp4", "libx264", {"x264-params": "keyint=8:intra-refresh=1:bframes=0"}),
    "h264 mkv": ("matroska", "libx264", {"g": "12"}),
    "h264 live mkv": ("matroska", "libx264", {"g": "12", "muxer": {"live": "1"}}),
    "h264 ts": ("mpegts", "libx264", OPEN_GOP),
    "h264 avi": ("avi", "libx264", {"g": "12"}),
    "h264 bare": ("h264", "libx264", {"g": "12"}),
    "hevc open GOP": ("mp4", "libx265", {"x265-params": "log-level=none:keyint=8:b-adapt=0:crf=18"}),
    "hevc bare": ("hevc", "libx265", {"crf": "18"}),
    "hevc ts": ("mpegts", "libx265", {"x265-params": "log-level=none:keyint=8:crf=18:hash=1"}),
    "hevc ts, no checksums": ("mpegts", "libx265", {"x265-params": "log-level=none:keyint=8:crf=18"}),
    "av1": ("mp4", "libsvtav1", {"g": "2", "crf": "20", "preset": "8"}),
    "av1 long GOP": ("mp4", "libsvtav1", {"g": "20", "crf": "20", "preset": "8"}),
    "av1 fragmented": ("mp4", "libsvtav1", {"g": "4", "crf": "20", "preset": "8", "muxer": FRAGMENTS}),
    "vp9": ("webm", "libvpx-vp9", {"g": "10"}),
    "vp8": ("webm", "libvpx", {"g": "10", "crf": "8", "b": "1M"}),
    "mpeg4": ("mp4", "mpeg4", {"g": "9", "bf": "2", "qmax": "3"}),
    "mpeg4 avi": ("avi", "mpeg4", {"g": "9", "bf": "2", "qmax": "3"}),
    "mpeg2 ts": ("mpegts", "mpeg2video", {"g": "9", "bf": "2", "qmax": "3"}),
    "mjpeg": ("avi", "mjpeg", {"qmax": "3"}),
    "ffv1": ("matroska", "ffv1", {"g": "5"}),
}
needs_rotation = pytest.mark.skipif(
    not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a display matrix"
)


@cache
def made(kind):
    muxer, codec, options = KINDS[kind]
    return encode(COUNT, muxer, codec, **options)


def refusal(data, kind=MediaError, **fields):
    with pytest.raises(kind) as raised:
        read(data, **fields)
    return raised.value


@pytest.fixture
def fed(monkeypatch):
    """Every packet that reaches a decoder."""
    seen = []

    def decode(stream, run):
        return container.decode(stream, (seen.append(packet.pts) or packet for packet in run))

    monkeypatch.setattr(seeking, "decode", decode)
    monkeypatch.setattr(in_order, "decode", decode)
    return seen


@pytest.mark.parametrize(("threads", "jump"), [(1, 0), (3, 1000)])
@pytest.mark.parametrize("kind", KINDS)
def test_any_choice_of_frames_equals_decoding_in_order(kind, threads, jump, monkeypatch):
    monkeypatch.setattr(seeking, "_SEEK_PAST_PACKETS", jump)
    monkeypatch.setattr(container, "_PIXELS_PER_THREAD", 1)
    monkeypatch.setattr(container, "cores", lambda: threads)
    with monkeypatch.context() as patch:
        patch.setattr(seeking, "_FRAME_PER_PACKET", ())
        whole = read(made(kind), fps=0)
    assert read_cards(whole) == list(range(COUNT))
    assert whole.timestamps == pytest.approx([index / 30 for index in range(COUNT)], abs=1e-3)
    rng = random.Random(kind)
    for _ in range(8):
        indices = rng.choices(range(COUNT), k=rng.randint(1, 6))
        clip = read(made(kind), frame_indices=indices)
        assert clip.frames == [whole.frames[index] for index in indices]
        assert (clip.timestamps, clip.source_frames) == ([whole.timestamps[index] for index in indices], COUNT)


@pytest.mark.parametrize("jump", [0, 9, 10, 1000])
def test_dense_keyframes_spare_most_of_the_decoding(fed, jump, monkeypatch):
    monkeypatch.setattr(seeking, "_SEEK_PAST_PACKETS", jump)
    clip = read(made("av1"))
    assert read_cards(clip) == clip.indices == [0, 11, 23, 35, 47]
    assert len(fed) == 1 + 4 * 2


@pytest.mark.skipif(not hasattr(av.VideoStream, "index_entries"), reason="this PyAV does not show an MP4's index")
def test_av1_is_counted_from_its_header(monkeypatch):
    seen = []
    monkeypatch.setattr(seeking, "packets", lambda *at: (seen.append(1) or each for each in container.packets(*at)))
    assert read(made("av1"), frame_indices=[0]).source_frames == COUNT
    assert len(seen) == 2 + 1


def test_av1_that_was_trimmed_without_encoding_is_still_sought(fed):
    def trim(packets):
        start = packets[5].pts
        for packet in packets:
            packet.pts = packet.dts = packet.pts - start

    clip = read(remux(made("av1 long GOP"), trim), frame_indices=[0, 36])
    assert (read_cards(clip), clip.source_frames) == ([5, 41], COUNT - 5)
    assert len(fed) < COUNT / 2


def test_av1_whose_header_lists_other_times_than_those_of_showing_is_still_read_rightly():
    def delay(packets):
        stamps = [-2 * packets[1].pts, -packets[1].pts, *(packet.pts for packet in packets)]
        for packet, stamp in zip(packets, stamps, strict=False):
            packet.dts = stamp

    dropping = encode(23, "mp4", "libsvtav1", stamps=[*range(7), *range(8, 24)], g="12", crf="20", preset="8")
    clip = read(remux(dropping, delay, movflags="negative_cts_offsets"), frame_indices=[8])
    assert (read_cards(clip), clip.timestamps) == ([8], [pytest.approx(9 / 30)])


def test_av1_whose_header_calls_every_frame_a_keyframe_is_still_read_rightly():
    clip = read(made("av1 long GOP").replace(b"stss", b"free"), frame_indices=[0, 13, 30, 47])
    assert clip.frames == read(made("av1 long GOP"), frame_indices=clip.indices).frames


@pytest.mark.parametrize("jump", [0, 1000])
@pytest.mark.parametrize("kind", ["h264", "h264 open GOP", "h264 mkv", "h264 ts", "hevc open GOP", "vp9", "mpeg4"])
def test_a_range_is_decoded_from_the_keyframe_before_it(kind, jump, fed, monkeypatch):
    monkeypatch.setattr(seeking, "_SEEK_PAST_PACKETS", jump)
    clip = read(made(kind), start=31 / 30, end=36 / 30, fps=0)
    assert read_cards(clip) == clip.indices == [31, 32, 33, 34, 35]
    assert len(fed) < COUNT / 2


def test_packets_that_show_nothing_are_not_counted_or_are_damage(monkeypatch):
    """Here the packets promise 48 frames, but a decoder that is told to drop B-frames gives fewer."""

    def without_b_frames(stream, run):
        return (frame for frame in container.decode(stream, run) if frame.pict_type != 3)

    monkeypatch.setattr(seeking, "decode", without_b_frames)
    monkeypatch.setattr(in_order, "decode", without_b_frames)
    assert "of its 48 frames decode" in refusal(made("h264"), fps=0).detail
    clip = read(made("mpeg4"), fps=0)
    assert 2 < clip.source_frames == len(clip.frames) < COUNT
    assert read_cards(clip) == [round(time * 30) for time in clip.timestamps]


@pytest.mark.parametrize("muxer", ["mp4", "matroska"])
def test_variable_rate_gives_true_times_and_the_rate_of_the_range(muxer):
    stamps = [*range(30), *range(30, 120, 3)]
    data = encode(60, muxer, stamps=stamps, bf="0")
    assert read(data, fps=0).timestamps == pytest.approx([stamp / 30 for stamp in stamps], abs=1e-3)
    assert len(read(data).indices) == 12
    assert read(data, end=1).indices == [0, 14, 29]
    assert read(data, start=1, end=3).indices == [30, 33, 37, 41, 45, 49]


def test_a_long_video_is_sampled_and_then_thinned_once():
    clip = read(encode(122, fps=2), GridSizing(32, 8192), mode="sequence", fps=1)
    assert clip.thinned and len(clip.frames) == 16
    assert (clip.indices[0], clip.indices[-1]) == (0, 121)
    assert read_cards(clip) == clip.indices == [time * 2 for time in clip.timestamps]
    assert (clip.source_size, clip.size, clip.frames[0].size) == ((96, 160), (64, 96), (64, 96))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_short_videos_keep_their_first_and_last_frames(count):
    assert read_cards(read(encode(count))) == sorted({0, count - 1})


def test_requests_outside_the_video_say_what_it_holds(fed):
    assert "48 frames run from 0 to 1.567 s" in refusal(made("h264"), RequestError, start=2).detail
    assert refusal(made("h264"), RequestError, start=0.01, end=0.02).code == "empty_range"
    assert "has 48 frames" in refusal(made("h264"), RequestError, frame_indices=[48]).detail
    assert (
        refusal(made("h264"), RequestError, fps=0, limits=MediaLimits(max_scored_frames=47)).code == "too_many_frames"
    )
    assert refusal(made("h264"), TooLarge, limits=MediaLimits(max_source_pixels=96 * 160 - 1)).code == "frame_too_large"
    assert not fed
    just_inside = MediaLimits(max_scored_frames=48, max_source_pixels=96 * 160)
    assert len(read(made("h264"), fps=0, end=1e9, limits=just_inside).frames) == 48


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("tag", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
def test_colour_follows_the_tags(tag, red, blue, full_range):
    r, g, b = np.moveaxis(draw_card(5) / 255, -1, 0)
    luma = red * r + (1 - red - blue) * g + blue * b
    floor, luma_span, chroma_span = (0, 255, 255) if full_range else (16, 219, 224)
    chroma = [128 + chroma_span * (plane - luma) / (2 - 2 * weight) for plane, weight in ((b, blue), (r, red))]
    planes = np.stack([floor + luma_span * luma, *chroma]).round().clip(0, 255).astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")

    def prepare(stream):
        stream.pix_fmt = "yuv444p"
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, 1 + full_range

    pixels = read(encode([frame], prepare=prepare, qp="0")).frames[0].pixels()
    assert abs(pixels.astype(int) - draw_card(5)).max() <= 2


@pytest.mark.parametrize(("tag", "value"), [("color_trc", 16), ("colorspace", 8), ("colorspace", 10)])
def test_colour_that_cannot_be_converted_is_refused(tag, value):
    data = encode(2, prepare=lambda stream: setattr(stream.codec_context, tag, value))
    assert refusal(data).code == "unsupported_colour"


@needs_rotation
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_turned_and_mirrored_videos_come_out_upright(turns, mirrored):
    stored = np.rot90(draw_card(7)[:, :: -1 if mirrored else 1], -turns).copy()
    clip = read(encode([stored], prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)))
    assert (read_cards(clip), clip.source_size) == ([7], (96, 160))


@needs_rotation
def test_a_slanted_video_is_refused():
    assert refusal(encode(1, prepare=lambda stream: stream.set_display_rotation(30))).code == "unsupported_rotation"


@pytest.mark.parametrize(("container", "muxer"), [("h264", None), ("mpegts", JOINABLE)])
def test_a_change_of_size_is_refused(container, muxer):
    larger = [draw_card(10, (192, 320))] * 10
    joined = encode(10, container, muxer=muxer) + encode(larger, container, muxer=muxer, stamps=range(20, 30))
    assert refusal(joined).code == "unequal_frame_sizes"


def test_a_clock_that_restarts_keeps_the_frames_in_order():
    halves = [encode([draw_card(first + n) for n in range(16)], "mpegts", muxer=JOINABLE) for first in (0, 16)]
    clip = read(b"".join(halves), fps=0)
    assert read_cards(clip) == list(range(32))
    assert clip.timestamps == pytest.approx([index / 30 for index in range(32)])


def test_a_capture_that_starts_between_keyframes_shows_only_whole_frames():
    data = encode(COUNT, "mpegts", g="12", sc_threshold="0")
    clip = read(data[packet_spans(data)[5][0] :], fps=0)
    assert read_cards(clip) == list(range(12, COUNT))


def test_gif():
    assert read(encode(10, "gif", "gif", fps=10), fps=0).timestamps == pytest.approx([n / 10 for n in range(10)])
    assert refusal(encode(10, "gif", "gif", fps=10)[:-1]).code == "truncated"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "bare" not in kind])
def test_a_file_cut_inside_any_frame_is_refused(kind):
    for position, size in packet_spans(made(kind))[3::4]:
        assert refusal(made(kind)[: position + min(size // 2, 100)], end=0.1).code == "truncated"


@pytest.mark.parametrize("kind", ["h264", "av1", "h264 mkv", "vp9", "mjpeg"])
def test_a_file_cut_between_frames_is_refused(kind):
    assert refusal(made(kind)[: packet_spans(made(kind))[-1][0]]).code == "truncated"


def test_a_bare_hevc_stream_cut_inside_a_frame_is_refused():
    data = made("hevc bare")
    for position, size in packet_spans(data)[1::3]:
        assert refusal(data[: position + size - 6]).code in ("truncated", "damaged")


@pytest.mark.parametrize("kind", ["mpeg4", "av1"])
def test_an_mp4_whose_data_box_has_no_length_is_checked_against_its_index(kind):
    data = bytearray(remux(made(kind), movflags="faststart"))
    data[data.index(b"mdat") - 4 : data.index(b"mdat")] = bytes(4)
    assert read(data).source_frames == COUNT
    assert "30 of the 48 frames" in refusal(data[: packet_spans(data)[30][0]]).detail


@pytest.mark.parametrize("kind", ["h264", "h264 mkv", "h264 bare", "av1", "mpeg4", "mjpeg"])
def test_a_frame_that_does_not_decode_cleanly_is_refused(kind):
    data = bytearray(made(kind))
    position, size = max(packet_spans(data)[1:], key=lambda span: span[1])
    data[position + size // 2 : position + size] = b"\xff" * (size - size // 2)
    assert refusal(data, fps=0).code == "damaged"


def test_lost_stretches_are_refused():
    data, spans = made("vp9"), packet_spans(made("vp9"))
    start, stop = spans[20][0], spans[23][0]
    assert refusal(data[:start] + bytes(stop - start) + data[stop:]).code == "damaged"
    data = made("h264 ts")
    position, _ = max(packet_spans(data)[1:], key=lambda span: span[1])
    assert refusal(data[: position + 188] + data[position + 376 :], end=0.01).code == "damaged"


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "empty"),
        (b"Dear robot,\n" * 50, "not_a_video"),
        (b"\0\0\0\x10ftypheic\0\0\0\0", "not_a_video"),
        (b"ffconcat version 1.0\nfile other.mp4\n", "references_other_files"),
        (b"#EXTM3U\n#EXTINF:1,\nother.ts\n", "references_other_files"),
    ],
)
def test_what_is_no_video_is_named(data, code):
    assert refusal(data).code == code


def test_a_container_outside_the_list_is_not_opened():
    assert refusal(encode(3, "flv")).code == "not_a_video"


@pytest.mark.parametrize("kind", KINDS)
def test_mutations_give_a_clip_or_a_request_error(kind):
    rng, refused = random.Random(kind), 0
    for _ in range(15):
        data = bytearray(made(kind))
        for _ in range(rng.choice([1, 4, 40])):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            clip = read(data)
        except RequestError:
            refused += 1
        else:
            assert clip.timestamps == sorted(clip.timestamps)
    assert refused


@pytest.mark.parametrize(
    ("muxer", "codec", "layout", "options"),
    [
        ("mp4", "libx265", "yuv420p10le", {}),
        ("mp4", "libx265", "gbrp", {}),
        ("mov", "prores_ks", "yuv422p10le", {}),
        ("avi", "rawvideo", "yuyv422", {}),
        ("mp4", "libx264", "yuv420p", {"x264-params": "tff=1"}),
        ("mp4", "libx264", "yuv420p", {"x264-params": "sar=4/3:transfer=arib-std-b67"}),
    ],
)
def test_deep_interlaced_and_stretched_pictures_keep_their_size_and_colours(muxer, codec, layout, options):
    clip = read(encode(3, muxer, codec, prepare=lambda stream: setattr(stream, "pix_fmt", layout), **options), fps=0)
    assert (read_cards(clip), clip.source_size) == ([0, 1, 2], (96, 160))
