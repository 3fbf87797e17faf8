import io
import random

import numpy as np
import pytest
from PIL import Image

from headway.config.settings import MediaLimits
from headway.errors import RequestError
from headway.media import arrays
from headway.media.resize import FixedSizing, resize
from headway.media.stills import read_array, read_frames, read_still
from headway.schema import ProgressOptions
from tests.media.cards import draw_card, read_card, read_cards

LIMITS = MediaLimits()
SAME = FixedSizing(96, 160)
CARDS = np.stack([draw_card(number) for number in range(20)])


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file


def image(picture, kind="PNG", **options):
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, kind, **options)
    return file


def header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file


def read(source, sizing=SAME, limits=LIMITS, **fields):
    reader = read_array if isinstance(source, np.ndarray) else read_frames
    return reader(source, ProgressOptions(**fields), sizing, limits)


def refusal(source, **fields):
    with pytest.raises(RequestError) as raised:
        read(source, **fields)
    return f"{raised.value.code}: {raised.value.detail}"


@pytest.fixture(params=["array", "npy", "fortran", "images", "npy each"])
def cards(request, monkeypatch):
    monkeypatch.setattr(arrays, "_GATHER_BYTES", CARDS[:3].nbytes)
    monkeypatch.setattr(arrays, "_READ_BYTES", 100_000)
    return {
        "array": lambda: CARDS,
        "npy": lambda: [npy(CARDS)],
        "fortran": lambda: [npy(np.asfortranarray(CARDS))],
        "images": lambda: [image(card, "BMP") for card in CARDS],
        "npy each": lambda: [npy(card) for card in CARDS],
    }[request.param]()


def test_every_form_gives_the_same_clip(cards):
    clip = read(cards, mode="prefix")
    assert np.array_equal([frame.pixels() for frame in clip.frames], CARDS)
    assert (clip.indices, clip.timestamps, clip.source_frames, clip.thinned) == (list(range(20)), None, 20, False)

    clip = read(cards, FixedSizing(64, 128), max_frames=4)
    assert (clip.indices, clip.thinned, clip.source_size, clip.size) == ([0, 6, 12, 19], True, (96, 160), (64, 128))
    assert np.array_equal(clip.frames[1].pixels(), resize(CARDS[6], (64, 128)))

    clip = read(cards, frame_indices="19,3,3,0")
    assert read_cards(clip) == clip.indices == [19, 3, 3, 0] and not clip.thinned


def test_requests_that_do_not_fit_the_frames(cards):
    assert "has 20 frames" in refusal(cards, frame_indices=[20])
    assert "max_frames is 2" in refusal(cards, frame_indices=[0, 1, 2], max_frames=2)
    assert len(read(cards, frame_indices=[0, 1, 2], max_frames=2, mode="prefix").frames) == 3
    for field in "fps", "start", "end":
        assert f"{field} cannot apply" in refusal(cards, **{field: 1})
    assert refusal(cards, mode="prefix", limits=MediaLimits(max_scored_frames=19)).startswith("too_many_frames")
    assert refusal(cards, limits=MediaLimits(max_source_pixels=96 * 160 - 1)).startswith("frame_too_large")
    assert len(read(cards, limits=MediaLimits(max_scored_frames=16, max_source_pixels=96 * 160)).frames) == 16


def test_bgr_describes_arrays_only():
    bgr = CARDS[:2, ..., ::-1]
    for source in bgr, [npy(bgr)], [npy(bgr[0]), image(CARDS[1])]:
        assert read_cards(read(source, channels="bgr")) == [0, 1]
    assert "arrays only" in refusal([image(CARDS[0])], channels="bgr")
    assert read_card(read_still(npy(bgr[1:]), "bgr", LIMITS)) == read_card(read_still(image(CARDS[1]), "bgr", LIMITS))


def test_one_frame_needs_no_time_axis_and_is_not_tied_to_the_callers_array():
    card = draw_card(9)
    clips = read(card), read([npy(card)]), read([npy(np.asfortranarray(card))])
    card[:] = 0
    assert [read_cards(clip) for clip in clips] == [[9]] * 3


def test_only_the_chosen_frames_are_read():
    class Counting(io.BytesIO):
        taken = 0

        def read(self, size):
            self.taken += size
            return super().read(size)

    file = Counting(npy(CARDS).getvalue())
    read([file], max_frames=2)
    assert CARDS[:2].nbytes < file.taken < CARDS[:2].nbytes + 1000


@pytest.mark.parametrize(
    ("array", "named"),
    [
        (CARDS[:2] / 255, "float64"),
        (CARDS[:2].astype(np.int32), "int32"),
        (np.array([{}], object), "object"),
        (CARDS[:2].transpose(0, 3, 1, 2), "channels-first"),
        (np.zeros((2, 8, 8, 4), np.uint8), "RGBA"),
        (CARDS[:2, ..., 0], "grey"),
        (CARDS[:0], "empty"),
        (CARDS[:, :0], "empty"),
        (CARDS[None], r"[1, 20, 96, 160, 3]"),
    ],
)
def test_a_wrong_array_is_named(array, named):
    assert named in refusal(array)
    assert refusal([npy(array)]) == refusal(array)


def test_a_header_is_not_taken_on_trust():
    assert refusal([header((10**12, 480, 640, 3))]).startswith("truncated")
    assert refusal([header((1, 10**6, 10**6, 3))]).startswith("frame_too_large")
    assert refusal([header((-1, -1, 8, 3))]).startswith("empty")
    assert refusal([io.BytesIO(npy(CARDS).getvalue()[:-1])]).startswith("truncated")
    assert refusal([io.BytesIO(npy(CARDS).getvalue() * 2)]).startswith("damaged")
    assert "holds 20 frames" in refusal([npy(CARDS), npy(CARDS)])


def test_frames_of_unequal_size_are_refused():
    small, turned = image(CARDS[0, :50]), image(CARDS[0].transpose(1, 0, 2))
    assert "Frame 1 is 50x160" in refusal([image(CARDS[0]), small, image(CARDS[0])], max_frames=2)
    assert "Frame 1 is 160x96" in refusal([image(CARDS[0]), turned])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(1, CARDS[3]), (2, CARDS[3, :, ::-1]), (3, CARDS[3, ::-1, ::-1]), (6, np.rot90(CARDS[3]))],
)
def test_images_come_out_upright(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert read_cards(read([image(CARDS[0]), image(stored, kind, exif=exif, quality=95)])) == [0, 3]


def test_other_pixel_formats_become_rgb():
    card = Image.fromarray(CARDS[3])
    grey = np.asarray(card.convert("L"))
    for same in card.convert("RGBA"), card.quantize(16):
        assert np.array_equal(read_still(image(same), "rgb", LIMITS), CARDS[3])
    for same in grey, card.convert("LA"), grey.astype(np.uint16) * 257:
        assert np.array_equal(read_still(image(same), "rgb", LIMITS), np.dstack([grey] * 3))


def test_a_cameras_jpeg_with_a_preview_is_one_picture():
    file = image(CARDS[3], "MPO", save_all=True, append_images=[Image.fromarray(CARDS[4])], quality=95)
    assert read_card(read_still(file, "rgb", LIMITS)) == 3


@pytest.mark.parametrize(
    ("file", "code"),
    [
        (io.BytesIO(), "empty"),
        (image(CARDS[0], "TIFF"), "not_an_image"),
        (image(CARDS[0], "GIF"), "not_an_image"),
        (image(Image.new("CMYK", (8, 8)), "JPEG"), "unsupported_colour"),
        (image(Image.new("RGBA", (8, 8), (9, 9, 9, 254))), "transparent_image"),
        (image(Image.new("P", (8, 8)), transparency=0), "transparent_image"),
        (image(CARDS[0], "PNG", save_all=True, append_images=[Image.fromarray(CARDS[1])]), "animated_image"),
        (image(CARDS[0], "WEBP", save_all=True, append_images=[Image.fromarray(CARDS[1])]), "animated_image"),
        (io.BytesIO(image(CARDS[0], "JPEG").getvalue()[:-200]), "damaged"),
        (io.BytesIO(image(CARDS[0], "PNG").getvalue()[:-100]), "damaged"),
    ],
)
def test_a_wrong_image_is_named(file, code):
    assert refusal([file]).startswith(code)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["npy", "JPEG", "PNG", "WEBP", "BMP"])
def test_mutations_give_a_clip_or_a_request_error(kind):
    original = (npy(CARDS[:2]) if kind == "npy" else image(CARDS[0], kind)).getvalue()
    rng, refused = random.Random(kind), 0
    for _ in range(150):
        data = bytearray(original)
        data[rng.randrange(100)] = rng.randrange(256)
        try:
            assert read([io.BytesIO(data)], limits=MediaLimits(max_source_pixels=10**6)).frames[0].size == (96, 160)
        except RequestError:
            refused += 1
    assert refused
