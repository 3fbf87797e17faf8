"""POST /preference."""

import json

import numpy as np
import pytest

from tests.conftest import LAYOUTS
from tests.media.videos import encode
from tests.support.clips import noise
from tests.support.server import npy, problem

TASK = "open the drawer"


def compare(server, a, b, **fields):
    """Each rollout is an array, the bytes of a video, or None."""
    files = {name: (None, str(value)) for name, value in fields.items()}
    for side, rollout in {"a": a, "b": b}.items():
        if isinstance(rollout, np.ndarray):
            files[f"frames_{side}"] = ("frames.npy", npy(rollout))
        elif rollout is not None:
            files[f"video_{side}"] = ("video.mp4", rollout)
    return server.http.post("/preference", files=files)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_case_matches_the_authors(authors_server, shared, layout):
    expected = json.loads((shared / "robometer/expected.json").read_text())
    errors = {}
    for name, case in expected["preference_cases"].items():
        a, b = (np.load(shared / f"robometer/cases/{case[side]}.npz")["frames"] for side in "ab")
        reply = compare(authors_server, a, b, task=case["task"], model=layout).json()
        errors[name] = abs(reply["probability_a"] - expected["outputs"][layout]["preference"][name]["probability_a"])
    print(f"{layout}: {max(errors.values()):.2g}")
    assert len(errors) == 6
    assert max(errors.values()) <= 1e-4, errors


def test_the_reply_says_what_was_scored_of_each(server):
    reply = compare(server, encode(61), noise(9), task=TASK, max_frames=4).json()
    assert (reply["model"], reply["quantization"]) == ("tiny", "nf4")
    assert reply["a"] | {"timestamps": None} == {
        "frame_indices": [0, 12, 36, 60],
        "timestamps": None,
        "source_frames": 61,
        "source_size": [96, 160],
        "size": [96, 160],
        "thinned": True,
    }
    assert reply["a"]["timestamps"] == pytest.approx([0, 0.4, 1.2, 2])
    assert (reply["b"]["frame_indices"], reply["b"]["timestamps"]) == ([0, 2, 5, 8], None)


def test_order_task_and_frames_all_matter(server):
    a, b = noise(2), noise(3, seed=1)
    cases = [(a, b, TASK), (b, a, TASK), (a, b, "close the drawer"), (a, b[:2], TASK), (a, b, TASK)]
    *others, again = (compare(server, x, y, task=task).json()["probability_a"] for x, y, task in cases)
    assert len(set(others)) == 4
    assert again == pytest.approx(others[0], abs=1e-5)
    assert all(0 < value < 1 for value in others)


def test_refusals_name_the_cause(server):
    a = noise(2)
    assert "video_b" in problem(compare(server, a, None, task=TASK), 422, "invalid_field")
    assert problem(compare(server, a, b"not a video", task=TASK), 422).startswith("Rollout B:")
    assert "mode" in problem(compare(server, a, a, task=TASK, mode="prefix"), 422, "invalid_field")
    problem(compare(server, a, a), 422, "task_required")
    problem(compare(server, a, a, task=TASK, model="absent"), 404, "unknown_model")
    assert "robometer" in problem(compare(server, a, a, task=TASK, model="goal"), 422, "not_supported")
