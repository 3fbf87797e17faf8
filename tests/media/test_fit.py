import asyncio
import io

import numpy as np
import pytest

from headway.errors import RequestError
from headway.media.decoders import Decoders
from headway.media.frames import FrameStore
from headway.media.resize import FixedSizing
from headway.media.stills import read_array, read_frames
from headway.schema import ProgressOptions
from tests.media.videos import LIMITS, encode

ARRAY = np.zeros((12, 96, 160, 3), np.uint8)
EVERY_OTHER = ProgressOptions(frame_indices=[0, 2, 4, 6, 8, 8])
SIZING = FixedSizing(32, 64)


def from_video(room):
    decoders = Decoders(LIMITS)
    try:
        return asyncio.run(decoders.read_video(io.BytesIO(encode(12)), EVERY_OTHER, SIZING, room))
    finally:
        decoders.close()


def from_file(room):
    np.save(file := io.BytesIO(), ARRAY)
    return read_frames([file], EVERY_OTHER, SIZING, LIMITS, room)


def from_array(room):
    return read_array(ARRAY, EVERY_OTHER, SIZING, LIMITS, room)


@pytest.mark.parametrize("read", [from_video, from_file, from_array])
def test_a_clip_that_cannot_fit_is_refused_before_any_frame_is_kept(read, monkeypatch):
    assert len(read(6 * 32 * 64).frames) == 6
    monkeypatch.setattr(FrameStore, "add", None)
    with pytest.raises(RequestError, match=r"6 frames of 32x64 .* at most 5 ") as raised:
        read(6 * 32 * 64 - 1)
    assert raised.value.code == "does_not_fit"
