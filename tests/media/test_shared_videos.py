"""Files made by other tools, against what is known of how they were made."""

import hashlib
import json

import numpy as np
import pytest

from headway.errors import MediaError
from headway.media.resize import GridSizing
from tests.media.cards import read_cards
from tests.media.videos import read
from tests.support.shared import SHARED

TRUTH = SHARED / "videos/expected.json"
FILES = json.loads(TRUTH.read_text()) if TRUTH.exists() else {}
GOOD = [name for name, truth in FILES.items() if truth["expect"] == "decode"]
BAD = [name for name in FILES if name not in GOOD]


@pytest.fixture
def load(shared, monkeypatch):
    monkeypatch.chdir(shared / "videos")  # where a decoder would find the files that the two lists name
    return lambda name: (shared / "videos" / name).read_bytes()


def test_every_file_is_covered(shared):
    assert (len(GOOD), len(BAD)) == (34, 7)


@pytest.mark.parametrize("name", GOOD)
def test_good_file(load, name):
    truth, video = FILES[name], load(name)
    count, first = truth["frame_count"], truth["first_frame_number"]

    whole = read(video, fps=0)
    assert read_cards(whole, truth["colour"] == "gray") == list(range(first, first + count))
    assert (whole.source_frames, whole.source_size) == (count, (truth["height"], truth["width"]))

    listed = read(video, frame_indices=truth["selected_indices"])
    assert listed.frames == [whole.frames[index] for index in truth["selected_indices"]]
    assert listed.timestamps == pytest.approx(truth["selected_times_s"], abs=1e-3)

    samples = min(count, max(2, round(count * 3 / truth["fps"])))
    assert read(video).indices == np.linspace(0, count - 1, samples).astype(int).tolist()


@pytest.mark.parametrize("name", BAD)
def test_bad_file(load, name):
    with pytest.raises(MediaError) as raised:
        read(load(name))
    assert raised.value.code == FILES[name]["cause"]
    assert FILES[name]["cause"].replace("_", " ") in raised.value.detail


@pytest.mark.parametrize("drift", [-1e-3, 0, 1e-3])
def test_episodes_keep_their_frames_when_times_drift(load, drift):
    for episode in FILES["av1_three_episodes.mp4"]["episodes"]:
        start, end = max(0, episode["from_timestamp"] + drift), episode["to_timestamp"] + drift
        clip = read(load("av1_three_episodes.mp4"), start=start, end=end, fps=0)
        expected = list(range(episode["selected_frame_numbers"][0], episode["last_frame_number"] + 1))
        assert read_cards(clip) == clip.indices == expected


def test_real_clips_give_the_authors_frames(shared):
    cases = json.loads((shared / "robometer/expected.json").read_text())["cases"]
    real = [case for case in cases.values() if "video" in case]
    assert len(real) == 3
    for case in real:
        video = (shared / "real" / case["video"]).read_bytes()
        for sizing, digest in (lambda source: source, "frames_sha256"), (GridSizing(32, 307_200), "resized_sha256"):
            clip = read(video, sizing, fps=case["fps"])
            assert (clip.indices, clip.source_frames) == (case["indices"], case["total_frames"])
            assert hashlib.sha256(np.stack([frame.pixels() for frame in clip.frames])).hexdigest() == case[digest]
