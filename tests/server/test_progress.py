"""POST /progress."""

import io
import json
import socket

import httpx
import numpy as np
import pytest
from PIL import Image

from benchmarks.launch import until
from headway.config.models import ASSETS
from headway.media.sampling import context_indices
from tests.media.videos import encode
from tests.support.clips import noise
from tests.support.server import npy, problem

VIDEO, GOAL, TASK = ASSETS / "example.mp4", ASSETS / "example-goal.png", "put the red block in the bowl"


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def same(a, b):
    np.testing.assert_allclose(a, b, rtol=0, atol=1e-5)


def test_a_reply_says_what_was_scored(server):
    reply = server.progress(VIDEO, task=TASK)
    indices = np.linspace(0, 49, 15).astype(int).tolist()
    assert reply | {"revision": None} == reply | {
        "model": "tiny",
        "revision": None,
        "quantization": "nf4",
        "mode": "sequence",
        "context": None,
        "frame_indices": indices,
        "timestamps": pytest.approx([index / 10 for index in indices]),
        "source_frames": 50,
        "source_size": [240, 320],
        "size": [256, 320],
        "thinned": False,
    }
    assert len(reply["progress"]) == len(reply["success"]) == 15
    slope = np.polyfit(range(8), reply["progress"][-8:], 1)[0]
    assert reply["summary"] == {
        "final_progress": reply["progress"][-1],
        "final_success": reply["success"][-1],
        "trend": pytest.approx(slope, abs=1e-9),
        "stalled": abs(slope) < 0.002,
    }
    assert 0 < reply["timings"]["forward_ms"] < reply["timings"]["total_ms"]


@pytest.mark.parametrize(
    ("fields", "indices", "thinned"),
    [
        ({"fps": 1}, [0, 12, 24, 36, 49], False),
        ({"fps": 0.01}, [0, 49], False),
        ({"fps": 0, "max_frames": 3}, [0, 24, 49], True),
        ({"fps": 0, "start": 0.1 + 0.2, "end": 0.6}, [3, 4, 5], False),
        ({"frame_indices": "7, 3,3"}, [7, 3, 3], False),
        ({"fps": 0, "end": 2, "mode": "prefix"}, list(range(20)), False),
    ],
)
def test_sampling(server, fields, indices, thinned):
    reply = server.progress(VIDEO, task=TASK, max_pixels=8192, **fields)
    assert (reply["frame_indices"], reply["thinned"], reply["size"]) == (indices, thinned, [64, 96])
    assert len(reply["progress"]) == len(indices)


def test_arrays_images_and_bgr_give_one_answer(server):
    frames = noise(3)
    reply = server.progress(frames, task=TASK)
    assert reply["timestamps"] is None
    images = server.http.post("/progress", files=[("frames", png(x)) for x in frames], data={"task": TASK}).json()
    same(images["progress"], reply["progress"])
    same(server.progress(frames[..., ::-1], task=TASK, channels="bgr")["progress"], reply["progress"])
    assert server.progress(frames[..., ::-1], task=TASK)["progress"] != reply["progress"]


@pytest.mark.parametrize(("context", "rounding"), [(4, "down"), (4, "nearest"), (8, "nearest")])
def test_a_prefix_step_is_the_last_value_of_its_own_frames(server, context, rounding):
    frames, fields = noise(100, 32, 128), {"task": TASK, "mode": "prefix", "context": context, "rounding": rounding}
    reply = server.progress(frames, **fields)
    assert (reply["mode"], reply["context"], reply["thinned"], len(reply["progress"])) == (
        "prefix",
        context,
        False,
        100,
    )
    for step in (0, 1, 5, 41, 99):
        seen = context_indices(step, context, rounding)
        assert (seen[0], seen[-1], len(seen)) == (0, step, context)
        same(server.progress(frames[seen], task=TASK)["success"][-1], reply["success"][step])
    same(server.progress(frames[:30], **fields)["progress"], reply["progress"][:30])


def test_prefix_mode_encodes_each_frame_once_and_a_growing_episode_pays_for_what_is_new(server):
    def cost(frames, mode):
        names = ("headway_frames_encoded_total", "headway_tokens_computed_total")
        before = [server.metric(name) for name in names]
        server.progress(frames, task="count the work", mode=mode)
        return [server.metric(name) - count for name, count in zip(names, before, strict=True)]

    frames = noise(302, seed=71)
    encoded, tokens = cost(frames[:300], "prefix")
    assert encoded == 300
    assert tokens < 300 * 2.1 * 14 + 100  # About two of a step's four frames are new to it.
    assert cost(frames[:300], "prefix") == [0, 0]
    encoded, tokens = cost(frames, "prefix")
    assert (encoded, tokens <= 2 * 3 * 14) == (2, True)
    assert cost(frames[:8], "sequence")[0] == 0


@pytest.mark.parametrize("fields", [{"max_frames": 5}, {"mode": "prefix", "context": 3, "rounding": "nearest"}])
def test_replaying_a_replys_settings_gives_its_numbers(server, fields):
    first = server.progress(VIDEO, task=TASK, fps=10, max_pixels=20000, **fields)
    settings = {name: first[name] for name in ("model", "mode", "context", "rounding", "max_pixels") if first[name]}
    again = server.progress(VIDEO, task=TASK, frame_indices=",".join(map(str, first["frame_indices"])), **settings)
    assert (again["revision"], again["dtype"], again["size"]) == (first["revision"], "float32", first["size"])
    same(again["progress"], first["progress"])


@pytest.mark.parametrize(("length", "rate", "size", "fields"), [(61, 5, (64, 96), {"fps": 1}), (60, 1, (480, 640), {})])
def test_a_minute_of_video_is_thinned_and_keeps_its_true_times(server, length, rate, size, fields):
    count = length * rate
    video = encode([np.full((*size, 3), at % 256, np.uint8) for at in range(count)], fps=rate, preset="ultrafast")
    reply = server.http.post("/progress", files={"video": video}, data={"task": TASK, **fields}).json()
    indices = reply["frame_indices"]
    assert (reply["thinned"], reply["size"], indices[0], indices[-1]) == (True, list(size), 0, count - 1)
    assert len(reply["progress"]) == len(reply["success"]) == len(set(indices)) == 16
    assert np.ptp(np.diff(indices)) <= rate + 1
    assert reply["timestamps"] == pytest.approx([index / rate for index in indices])


def test_special_tokens_in_a_task_are_text(server):
    frames = noise(2)
    replies = [server.progress(frames, task=f"go {t}") for t in ("<|prog_token|>", "<|image_pad|>", "<|im_end|>", "{}")]
    assert [len(reply["progress"]) for reply in replies] == [2] * 4
    assert len({reply["progress"][0] for reply in replies}) == 4


@pytest.mark.parametrize(
    ("fields", "status", "code", "cause"),
    [
        ({"tsak": "x"}, 422, "invalid_field", "unknown field 'tsak'"),
        ({"task": "  "}, 422, "task_required", "needs a task"),
        ({"task": "x" * 4001}, 422, "task_too_long", "4,001"),
        ({"model": "other"}, 404, "unknown_model", "tiny, odd, goal"),
        ({"mode": "steps"}, 422, "invalid_field", "'sequence' or 'prefix'"),
        ({"fps": "nan"}, 422, "invalid_field", "fps"),
        ({"fps": "2,5"}, 422, "invalid_field", "'2,5'"),
        ({"start": 2, "end": 1}, 422, "invalid_field", "after start"),
        ({"start": 60}, 422, "empty_range", "4.900 s"),
        ({"frame_indices": "1,50"}, 422, "frame_out_of_range", "50 frames"),
        ({"frame_indices": "1,2,3", "max_frames": 2}, 422, "too_many_frames", "never thinned"),
        ({"video": "https://example.com/a.mp4"}, 422, "invalid_field", "never a path or a URL"),
        ({"goal": GOAL}, 422, "goal_not_used", "goal image"),
        ({"model": "goal"}, 422, "goal_required", "finished task"),
    ],
)
def test_a_bad_request_is_told_the_cause(server, fields, status, code, cause):
    source = None if "video" in fields else VIDEO
    assert cause in problem(server.post(source, **{"task": TASK} | fields), status, code)


def test_a_malformed_form_is_refused(server):
    post, frames = server.http.post, ("frames", ("f.npy", npy(noise(2))))
    task = ("task", (None, TASK))
    assert "`video` or `frames`" in problem(post("/progress", files=[task]), 422)
    assert "not both" in problem(post("/progress", files=[task, frames, ("video", VIDEO.read_bytes())]), 422)
    assert "twice" in problem(post("/progress", files=[task, task, frames]), 422)
    assert "multipart" in problem(post("/progress", json={"task": TASK}), 422)
    whole = server.http.build_request("POST", "/progress", files=[task, frames, ("mode", (None, "prefix"))])
    cut = post("/progress", content=whole.read()[:-40], headers={"content-type": whole.headers["content-type"]})
    problem(cut, 422, "bad_form")
    problem(server.http.get("/nowhere"), 404)


def test_a_frame_that_cannot_fit_is_refused_with_the_numbers(server):
    detail = problem(server.post(noise(1, 2080, 2080), task=TASK, max_pixels=5_000_000), 422, "does_not_fit")
    assert "4,227 tokens" in detail
    assert "4,096" in detail


def test_a_pass_that_cannot_fit_is_refused_before_its_frames_are_decoded(server):
    fit = server.http.get("/models").json()["models"][0]["max_tokens"] // 300
    frame = png(np.zeros((480, 640, 3), np.uint8))
    damaged_late = [("frames", frame)] * fit + [("frames", frame[:200])]
    reply = server.http.post("/progress", files=damaged_late, data={"task": TASK, "max_frames": fit + 1})
    assert f"at most {fit:,} of that size" in problem(reply, 422, "does_not_fit")


def test_work_stops_when_its_client_hangs_up(server):
    body, before = npy(noise(1500, 128, 128, seed=5)), server.metric("headway_frames_encoded_total")
    with httpx.Client(base_url=server.url, trust_env=False, timeout=None) as client:
        request = client.build_request(
            "POST", "/progress", files={"frames": body}, data={"task": TASK, "mode": "prefix"}
        )
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection((request.url.host, request.url.port)) as connection:
            connection.sendall(f"POST /progress HTTP/1.1\r\n{head}\r\n".encode() + request.read())
            until(lambda: server.metric("headway_queued_tokens") > 0)
    until(lambda: server.metric("headway_requests_total", status="499") > 0)
    server.progress(noise(1), task=TASK)
    assert server.metric("headway_queued_tokens") == 0
    assert server.metric("headway_frames_encoded_total") - before < 1500


def test_the_goal_family(server):
    frames = noise(3, 224, 224)
    reply = server.progress(frames[[0, 1, 2, 0]], model="goal", goal=png(frames[2]))
    assert (reply["success"], reply["summary"]["final_success"], reply["size"]) == (None, None, [224, 224])
    same(reply["progress"][:1] + reply["progress"][2:], [0, 1, 0])
    assert 0.2 < reply["progress"][1] < 0.8
    same(
        server.progress(frames[[0, 1, 2, 0]], model="goal", goal=npy(frames[2]), mode="prefix")["progress"],
        reply["progress"],
    )
    assert "0.03" in problem(server.post(frames, model="goal", goal=png(frames[0])), 422, "goal_too_close")


@pytest.mark.parametrize("model", ["tiny", "goal"])
def test_very_short_videos_are_scored(server, shared, model):
    fields = {"model": model} | ({"goal": GOAL} if model == "goal" else {"task": TASK})
    for name, count in {"single_frame.mp4": 1, "fps_1.mp4": 6}.items():
        assert len(server.progress(shared / "videos" / name, **fields)["progress"]) == count


def test_every_recorders_file(server, shared):
    """tests/media checks the pixels. This checks that they are what a request gets."""
    files = json.loads((shared / "videos/expected.json").read_text())
    assert len(files) == 41
    for name, wanted in files.items():
        if wanted["expect"] == "refuse":
            problem(server.post(shared / "videos" / name, task=TASK), 422, wanted["cause"])
            continue
        indices = wanted["selected_indices"]
        fields = {"frame_indices": ",".join(map(str, indices)), "max_frames": 64, "max_pixels": 4096}
        reply = server.progress(shared / "videos" / name, task=TASK, **fields)
        assert (reply["frame_indices"], reply["source_frames"]) == (indices, wanted["frame_count"]), name
        assert reply["source_size"] == [wanted["height"], wanted["width"]], name
        assert reply["timestamps"] == pytest.approx(wanted["selected_times_s"], abs=2e-3), name


def test_status_routes_and_metrics(server):
    server.progress(noise(2), task=TASK)
    assert server.http.get("/health/live").status_code == 200
    health = server.http.get("/health").json()["models"]["tiny"]
    assert (health["state"], health["golden"]["kind"], health["golden"]["passed"]) == ("ready", "reference", True)
    listed = server.http.get("/models").json()["models"]
    assert [(m["name"], m["default"], m["needs"]) for m in listed[:3]] == [
        ("tiny", True, ["task"]),
        ("odd", False, ["task"]),
        ("goal", False, ["goal"]),
    ]
    for stage in ("decode", "queue", "forward", "total"):
        assert server.metric("headway_stage_seconds_sum", model="tiny", stage=stage) > 0
    assert server.metric("headway_requests_total", route="/progress", status="200") > 0
    for name in ("frames_scored_total", "tokens_computed_total", "load_seconds", "golden_passed", "golden_age_seconds"):
        assert server.metric(f"headway_{name}", model="tiny") > 0
    assert server.metric("headway_golden_error", model="tiny") == pytest.approx(health["golden"]["error"])
    assert all(
        f"headway_vram_{kind}_bytes{{" in server.http.get("/metrics").text for kind in ("allocated", "reserved", "peak")
    )
