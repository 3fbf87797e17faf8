"""The authors' protocol: their server's recordings replayed, and the same routes on generated checkpoints."""

import json

import numpy as np
import pytest

from tests.server.test_preference import compare
from tests.support.clips import noise
from tests.support.server import npy, problem

TASK = "open the drawer"
RECORDED_ON = "tiny-bf16"
TRANSFORMS = {
    None: lambda frames: frames,
    "first frame only, 3-D": lambda frames: frames[0],
    "transposed to T,C,H,W": lambda frames: frames.transpose(0, 3, 1, 2),
    "cast to float32": lambda frames: frames.astype(np.float32),
}
SOUND = [
    "batch_ragged_frame_steps",
    "batch_same_length",
    "client_frame_steps",
    "client_progress",
    "frames_3d",
    "frames_float32",
    "mixed",
    "preference",
    "single_frame",
]


@pytest.fixture
def replay(authors_server, shared):
    """Gives Headway's reply to a recorded request, and the body that the authors' server gave."""

    def send(name):
        recording = json.loads((shared / f"robometer/wire/{name}.json").read_text())
        request, files = recording["request"], {}
        for part, file in request.get("files", {}).items():
            frames = TRANSFORMS[file.get("transform")](np.load(shared / "robometer" / file["npy_of"])["frames"])
            assert (list(frames.shape), frames.dtype) == (file["shape"], file["dtype"])
            files[part] = (file["filename"], npy(frames), file["content_type"])
        if files:
            sent = {"files": files, "data": request["fields"] | {"model": RECORDED_ON}}
        else:
            sent = {"json": request.get("json"), "params": {"model": RECORDED_ON}}
        return authors_server.http.request(request["method"], request["path"], **sent), recording["response"]["body"]

    return send


def distance(ours, theirs):
    """The largest difference between two replies, which must have the same keys, lengths and types."""
    assert type(ours) is type(theirs), (ours, theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        return max(distance(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return max(distance(*pair) for pair in zip(ours, theirs, strict=True))
    return 0 if theirs is None else abs(ours - theirs)


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    return shape(value[0]) if isinstance(value, list) else type(value)


@pytest.mark.parametrize("name", SOUND)
def test_recordings_replay(replay, name):
    reply, recorded = replay(name)
    print(f"{name}: {distance(reply.json(), recorded):.2g}")
    assert distance(reply.json(), recorded) <= 1e-4


def test_the_example_clients_own_bytes(authors_server, shared):
    """It names no model, so the first one answers."""
    raw = json.loads((shared / "robometer/wire/client_progress.json").read_text())["request"]["raw_body"]
    body = (shared / "robometer/wire" / raw["file"]).read_bytes()
    reply = authors_server.http.post("/evaluate_batch_npy", content=body, headers={"content-type": raw["content_type"]})
    wanted = json.loads((shared / "robometer/expected.json").read_text())["outputs"]["tiny-nf4"]["progress"]
    assert distance(reply.json()["outputs_progress"]["progress_pred"], [wanted["tiny_20x30"]["progress"]]) <= 1e-4


def test_the_defects_are_not_copied(replay):
    def series(body):
        return [body["outputs_progress"]["progress_pred"], body["outputs_success"]["success_probs"]]

    ragged, first, second = replay("batch_ragged")[0].json(), replay("client_progress")[1], replay("mixed")[1]
    assert distance(series(ragged), [a + b for a, b in zip(series(first), series(second), strict=True)]) <= 1e-4

    reply, recorded = replay("mixed_frame_steps")
    unshifted = replay("client_frame_steps")[1] | {"outputs_preference": recorded["outputs_preference"]}
    assert distance(reply.json(), unshifted) <= 1e-4

    reply, recorded = replay("single_frame_frame_steps")
    assert distance(series(reply.json()), [[values[-1:]] for (values,) in series(recorded)]) <= 1e-4

    assert 0 < replay("preference_odd_total")[0].json()["outputs_preference"]["prediction_probs"][0] < 1
    assert "channels-first" in problem(replay("frames_channels_first")[0], 422, "bad_shape")


@pytest.mark.parametrize("name", ["json_file_names", "json_nested_lists", "json_empty", "json_top_level_list"])
def test_paths_on_the_server_are_refused(replay, name):
    assert "/evaluate_batch_npy" in problem(replay(name)[0], 422, "not_supported")


def test_status_recordings_replay(replay):
    replay("single_frame")
    reply, recorded = replay("health")
    assert recorded.items() <= reply.json().items()
    reply, recorded = replay("gpu_status")
    assert shape(reply.json()) == shape(recorded)
    reply, recorded = replay("model_info")
    ours, theirs = reply.json(), recorded
    assert ours.pop("experiment_config") == theirs.pop("experiment_config")
    assert (shape(ours), ours["model_path"]) == (shape(theirs), theirs["model_path"])
    sizes = [each["model_architecture"]["total_parameters"] for each in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], abs=128)  # Their model also has a pooling layer that it never runs.


def evaluate(server, *samples, **fields):
    """Each sample is an array, a pair of arrays, or the text of the field."""
    parts = {name: (None, str(value)) for name, value in fields.items() if name != "task"}
    for number, sample in enumerate(samples):
        if not isinstance(sample, str):
            pair = isinstance(sample, tuple)
            arrays = zip(("chosen_trajectory", "rejected_trajectory"), sample, strict=True) if pair else None
            document = {"sample_type": "preference" if pair else "progress"}
            for role, array in arrays or [("trajectory", sample)]:
                name = f"sample_{number}_{role}_frames"
                parts[name] = (f"{name}.npy", npy(array))
                document[role] = {"frames": {"__numpy_file__": name}, "task": fields.get("task", TASK)}
            sample = json.dumps(document)
        parts[f"sample_{number}"] = (None, sample)
    return server.http.post("/evaluate_batch_npy", files=parts)


def progress(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs_progress"]["progress_pred"]


@pytest.mark.parametrize(("steps", "mode"), [(False, "sequence"), (True, "prefix")])
def test_a_long_mixed_batch_keeps_its_order(server, steps, mode):
    clips = [noise(1 + seed % 3, seed=seed) for seed in range(11)]
    reply = evaluate(server, (clips[0], clips[1]), *clips, (clips[2], clips[0]), use_frame_steps=steps)
    assert distance(progress(reply), [server.progress(clip, task=TASK, mode=mode)["progress"] for clip in clips]) < 1e-5
    odds = [compare(server, clips[a], clips[b], task=TASK).json()["probability_a"] for a, b in [(0, 1), (2, 0)]]
    wanted = {"predictions": [int(p > 0.5) for p in odds], "prediction_probs": odds, "preference_labels": [1.0, 1.0]}
    assert distance(reply.json()["outputs_preference"], wanted) < 1e-5


def test_frames_are_neither_thinned_nor_shrunk(server):
    long, large = noise(20), noise(1, 544, 640)
    wanted = [server.progress(clip, task=TASK, max_frames=20, max_pixels=2**24)["progress"] for clip in (long, large)]
    assert distance(progress(evaluate(server, long, large)), wanted) < 1e-5
    assert server.progress(large, task=TASK)["progress"] != wanted[1]


def test_other_types_are_clipped_and_truncated(server):
    wide = noise(2).astype(np.int16) * 2 - 100
    kinds = [wide, wide + 0.9, wide.astype(">f4"), np.asfortranarray(wide)]
    wanted, *others = progress(evaluate(server, wide.clip(0, 255).astype(np.uint8), *kinds))
    assert distance(others, [wanted] * len(kinds)) < 1e-5


def test_samples_may_share_a_file(server):
    trajectory = {"frames": {"__numpy_file__": "sample_0_trajectory_frames"}, "task": "wave"}
    second = json.dumps({"sample_type": "progress", "trajectory": trajectory})
    wanted = [server.progress(noise(3), task=task)["progress"] for task in (TASK, "wave")]
    assert distance(progress(evaluate(server, noise(3), second)), wanted) < 1e-5


def test_special_tokens_in_a_task_are_text(server):
    assert len(progress(evaluate(server, noise(2), task="a <|prog_token|> b <|image_pad|>"))[0]) == 2


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (noise(2) / 255, "scored as black"),
        (np.full((2, 64, 64, 3), np.nan), "NaN"),
        (np.array([print]), "not uint8"),
        (noise(0), "empty"),
        ("{", "not JSON"),
        ('{"sample_type": "similarity"}', "sample_type"),
        ('{"sample_type": "progress", "trajectory": {"frames": ["/frames/0.png"], "task": "x"}}', "frames"),
        ('{"sample_type": "progress", "trajectory": {"frames": {"__numpy_file__": "f"}, "task": "x"}}', "not sent"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_bad_sample_is_named(server, sample, cause):
    detail = problem(evaluate(server, noise(2), sample), 422)
    assert detail.startswith("sample_1: ")
    assert cause in detail


def test_bad_batches_are_refused(server):
    problem(evaluate(server, noise(2), task=None), 422, "task_required")
    assert "sample_0" in problem(evaluate(server, use_frame_steps=False), 422)
    assert "sample_1" in problem(evaluate(server, noise(2), sample_2="{}"), 422)
    assert "use_frame_steps" in problem(evaluate(server, noise(2), use_frame_steps="perhaps"), 422)
    problem(evaluate(server, noise(2), model="goal"), 422, "not_supported")


def test_status_counts_a_request_once_and_shows_no_folder(server):
    def count():
        return server.http.get("/gpu_status").json()["gpu_stats"]["0"]["total_requests"]

    before = count()
    progress(evaluate(server, noise(2), noise(3)))
    assert count() == before + 1
    assert "/" not in server.http.get("/model_info").json()["model_path"]
    assert server.http.get("/health").json()["status"] == "healthy"
