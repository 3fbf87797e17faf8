import hashlib
import json
import random

import numpy as np
import PIL
import pytest
from PIL import Image

from headway.errors import MediaError
from headway.media.resize import FixedSizing, GridSizing, resize

AUTHORS = GridSizing(32, 16_777_216)


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ((480, 640), (480, 640)),
        ((490, 650), (480, 640)),
        ((1080, 1920), (384, 736)),
        ((80, 112), (64, 128)),
        ((1, 1), (64, 64)),
        ((1, 200), (32, 192)),
    ],
)
def test_sizes_at_the_default_bound(source, size):
    assert GridSizing(32, 307_200)(source) == size


def test_sizes_are_whole_cells_within_the_bound():
    rng = random.Random(0)
    for _ in range(5000):
        short, bound = rng.randint(1, 2000), round(2 ** rng.uniform(12, 24))
        source = short, round(short * 200 ** rng.random())
        height, width = GridSizing(32, bound)(source)
        assert height % 32 == width % 32 == 0 and 0 < height <= width
        assert height * width <= bound or source[0] * source[1] < 2 * 4096  # the lower bound wins
        assert GridSizing(32, bound)(source[::-1]) == (width, height)


def test_a_sliver_is_refused_by_the_grid_only():
    with pytest.raises(MediaError, match="201x1"):
        AUTHORS((201, 1))
    assert FixedSizing(224, 308)((201, 1)) == (224, 308)


def test_an_equal_size_is_left_alone():
    pixels = np.zeros((64, 96, 3), np.uint8)
    assert resize(pixels, (64, 96)) is pixels
    assert resize(pixels, (96, 64)).shape == (96, 64, 3)


@pytest.mark.skipif(int(PIL.__version__.partition(".")[0]) != 13, reason="the authors' numbers are from Pillow 13")
def test_two_passes_and_bands_give_what_one_call_of_pillow_gives():
    rng = np.random.default_rng(0)
    large = [((1081, 1919), (384, 736)), ((1280, 720), (224, 224)), ((1000, 700), (1000, 64))]
    large.append(((1, 700_000), (224, 224)))
    for source, size in [*large, *rng.integers(1, 40, (500, 2, 2)).tolist()]:
        pixels = rng.integers(0, 256, (*source, 3), np.uint8)
        expected = Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BICUBIC)
        assert np.array_equal(resize(pixels, tuple(size)), expected)


def test_pixels_do_not_depend_on_pillows_release():
    """Pillow 10.3 takes the two axes of this resize in the other order."""
    pixels = np.frombuffer(hashlib.shake_128().digest(490 * 644 * 3), np.uint8).reshape(490, 644, 3)
    assert hashlib.sha256(resize(pixels, (480, 640))).hexdigest()[:16] == "56e0b7480de48b60"


def test_sizes_and_pixels_are_the_authors(shared):
    expected = json.loads((shared / "robometer/expected.json").read_text())
    assert [list(AUTHORS(row["input_hw"])) for row in expected["resize"]] == [
        row["resized_hw"] for row in expected["resize"]
    ]
    cases = [case for case in expected["cases"].values() if "file" in case]
    assert len(cases) == 10
    for case in cases:
        frames = np.load(shared / "robometer/cases" / case["file"])["frames"]
        resized = np.stack([resize(frame, AUTHORS(frame.shape[:2])) for frame in frames])
        assert hashlib.sha256(resized).hexdigest() == case["resized_sha256"]
