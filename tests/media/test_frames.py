import errno
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from headway.errors import Overloaded
from headway.media.frames import Frame, FrameStore

PICTURES = np.random.default_rng(0).integers(0, 256, (40, 12, 16, 3), np.uint8)


def test_the_key_follows_shape_and_pixels_but_not_layout():
    picture, changed = PICTURES[0], PICTURES[0].copy()
    changed[-1, -1, -1] ^= 1
    assert len({Frame.of(each).key for each in (picture, changed, picture.reshape(16, 12, 3))}) == 3
    turned = Frame.of(np.asfortranarray(picture))
    assert turned == Frame.of(picture) and turned.size == (12, 16) and turned.pixels().flags.c_contiguous


def test_only_rgb_bytes_make_a_frame():
    for wrong in PICTURES[0] / 255, PICTURES[0, ..., 0], PICTURES:
        with pytest.raises(ValueError, match="uint8"):
            Frame.of(wrong)


def test_frames_past_the_memory_bound_come_back_from_disk_on_any_thread():
    store = FrameStore(memory_bytes=PICTURES[:3].nbytes)
    with ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(store.add, PICTURES))
        assert np.array_equal(list(pool.map(Frame.pixels, frames)), PICTURES)
    assert frames == [Frame.of(picture) for picture in PICTURES]
    assert sum(frame.pixels() is frame.pixels() for frame in frames) == 3
    assert store.nbytes == PICTURES.nbytes


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_the_file_has_no_name_and_closes_with_the_last_frame(tmp_path, monkeypatch):
    def open_here():
        return sum(link.resolve().is_relative_to(tmp_path) for link in Path("/proc/self/fd").iterdir())

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    gc.disable()
    try:
        frame = FrameStore(memory_bytes=0).add(PICTURES[0])
        assert np.array_equal(frame.pixels(), PICTURES[0])
        assert open_here() == 1 and not list(tmp_path.iterdir())
        del frame
        assert open_here() == 0
    finally:
        gc.enable()


def test_a_full_disk_is_named_and_harms_no_other_frame(monkeypatch):
    store, write = FrameStore(memory_bytes=0), os.pwrite
    before = store.add(PICTURES[0])

    def fill_up(descriptor, data, offset):
        if len(data) < PICTURES[0].nbytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data[:100], offset)

    with monkeypatch.context() as patch, pytest.raises(Overloaded, match="No space left"):
        patch.setattr(os, "pwrite", fill_up)
        store.add(PICTURES[1])
    after = store.add(PICTURES[2])
    assert np.array_equal([before.pixels(), after.pixels()], PICTURES[[0, 2]])
    assert store.nbytes == PICTURES[:2].nbytes
