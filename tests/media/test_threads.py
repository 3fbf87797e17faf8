"""Frames are read on many threads at once."""

import gc
import io
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.launch import until
from headway.config.settings import MediaLimits
from headway.errors import MediaError
from headway.media.arrays import ArrayFile
from headway.media.frames import Frame
from headway.media.pipeline import Pipeline
from headway.media.resize import FixedSizing, resize
from headway.media.stills import read_array
from headway.schema import ProgressOptions
from tests.media.cards import draw_card, read_cards
from tests.media.videos import encode, read


def test_a_good_header_is_never_refused_because_of_another_thread():
    file, limits, thresholds = io.BytesIO(), MediaLimits(), gc.get_threshold()
    np.save(file, np.zeros((2, 4, 4, 3), np.uint8))

    def count(depth):
        return count(depth - 1) if depth else ArrayFile(io.BytesIO(file.getvalue()), limits).count

    # Each collection hands the interpreter to another thread, as a finalizer can.
    gc.callbacks.append(lambda phase, info: time.sleep(0))
    gc.set_threshold(10, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(count, [at % 7 for at in range(2000)])) == {2}
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)


def test_a_bad_picture_among_many_is_named_and_leaves_no_frame_behind():
    kept = weakref.WeakSet()

    class Kept:
        def __init__(self, pixels):
            kept.add(self)

    pictures = ((at, partial(np.zeros, (400 + (at in (20, 21)), 400, 3), np.uint8)) for at in range(40))
    gc.disable()
    try:
        try:
            dict(Pipeline(pictures, Kept, FixedSizing(4, 4), 40, None))
        except MediaError as error:
            detail = error.detail
        until(lambda: not kept)
    finally:
        gc.enable()
    assert detail.startswith("Frame 20 is 401x400")


def test_large_frames_come_back_in_order_with_the_pixels_of_one_thread():
    cards, size = [draw_card(number, (360, 600)) for number in range(12)], (96, 160)
    expected = [Frame.of(resize(card, size)) for card in cards]
    assert read_array(np.stack(cards), ProgressOptions(), FixedSizing(*size), MediaLimits()).frames == expected
    assert read_cards(read(encode(cards, preset="ultrafast"), FixedSizing(*size), fps=0)) == list(range(12))
