"""TOPReward and RoboReward through a real server, against transformers with its own processor."""

import json
from functools import cache

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from websockets.sync.client import connect

from headway.errors import ScoringError
from headway.models.families.roboreward import RUBRIC, read_score
from headway.models.family import Query
from tests.support.clips import noise
from tests.support.server import headway, npy, problem

TASK = "put the cup on the plate"
COUNTS = [1, 2, 5, 16]


@cache
def library(folder):
    from transformers import AutoProcessor, Qwen3VLForConditionalGeneration

    model = Qwen3VLForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).eval()
    return model, AutoProcessor.from_pretrained(folder)


def turn(processor, text, reply):
    message = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": text}]}]
    text = processor.apply_chat_template(message, tokenize=False, add_generation_prompt=reply)
    # The processor wraps each pair of frames itself and drops this outer pair, except in releases around 5.17.
    return text.replace("<|vision_start|><|video_pad|><|vision_end|>", "<|video_pad|>")


@torch.no_grad()
def log_probability(folder, frames):
    model, processor = library(folder)
    opening = "The above video shows a robot manipulation trajectory that completes the following task: "
    text = turn(processor, opening, False).split("<|im_end|>")[0]
    text += f"{TASK} Decide whether the above statement is True or not. The answer is: True"
    indices = list(range(len(frames))) if len(frames) > 1 else [0, 0]  # The processor refuses a single frame.
    metadata = {"total_num_frames": len(indices), "fps": 2.0, "frames_indices": indices}
    inputs = processor(
        text=[text], videos=[frames[indices]], video_metadata=[metadata], do_sample_frames=False, return_tensors="pt"
    )
    return model(**inputs).logits[0, -2].log_softmax(0)[inputs["input_ids"][0, -1]].item()


@pytest.mark.parametrize(("count", "size"), [*((n, (75, 130)) for n in COUNTS), (3, (64, 64)), (5, (20, 30))])
def test_topreward_matches_transformers(families, stock, count, size):
    frames = noise(count, *size, seed=count)
    reply = families.progress(frames, task=TASK, model="top")
    wanted = np.array([log_probability(stock["tied"], frames[:end]) for end in range(1, count + 1)])
    np.testing.assert_allclose(reply["log_probability"], wanted, rtol=0, atol=1e-4)
    scaled = (wanted - wanted.min()) / np.ptp(wanted) if count > 1 else [1]
    np.testing.assert_allclose(reply["progress"], scaled, atol=2e-3)
    assert reply["summary"]["final_progress"] == pytest.approx(np.exp(wanted[-1]), rel=1e-3)
    assert reply["summary"]["final_progress"] < 0.5
    assert reply["success"] is None


def test_topreward_prefixes_share_their_frames(families):
    before = [families.metric(f"headway_{name}_total") for name in ("frames_encoded", "tokens_reused")]
    families.progress(noise(16, 64, 64, seed=40), task=TASK, model="top")
    assert families.metric("headway_frames_encoded_total") - before[0] == 16
    assert families.metric("headway_tokens_reused_total") - before[1] > 56 * 10


def test_a_topreward_stream_is_not_scaled(families):
    frames = noise(4, 64, 64, seed=41)
    whole = families.progress(frames, task=TASK, model="top-nf4", mode="prefix")
    with connect(families.url.replace("http", "ws") + "/stream", proxy=None) as socket:
        for message in (json.dumps({"task": TASK, "model": "top-nf4"}), *map(npy, frames)):
            socket.send(message)
        scores = [json.loads(socket.recv()) for _ in range(5)][1:]
    np.testing.assert_allclose([score["log_probability"] for score in scores], whole["log_probability"], atol=1e-5)
    np.testing.assert_allclose([score["progress"] for score in scores], np.exp(whole["log_probability"]), rtol=1e-4)


def judge_inputs(folder, frames, scratch):
    from qwen_vl_utils import process_vision_info

    processor, paths = library(folder)[1], [scratch / f"{at}.jpg" for at in range(max(2, len(frames)))]
    for at, path in enumerate(paths):
        Image.fromarray(frames[min(at, len(frames) - 1)]).save(path, quality=85, optimize=True)
    message = [{"role": "user", "content": [{"type": "video", "video": list(map(str, paths)), "sample_fps": 1.0}]}]
    _, [(video, metadata)], _ = process_vision_info(
        [message], image_patch_size=16, return_video_kwargs=True, return_video_metadata=True
    )
    return processor(
        text=[turn(processor, RUBRIC.format(TASK), True)],
        videos=[video],
        video_metadata=[metadata],
        do_resize=False,
        do_sample_frames=False,
        return_tensors="pt",
    )


@pytest.mark.parametrize("count", COUNTS)
@torch.no_grad()
def test_roboreward_matches_transformers(families, stock, tmp_path, count):
    from headway.engine.memory import Capacity
    from headway.engine.runner import Runner
    from headway.kernels.torch_ops import TorchOps
    from tests.support.models import frames_of, loaded, series

    frames, (model, processor) = noise(count, 75, 130, seed=count), library(stock["judge"])
    inputs = judge_inputs(stock["judge"], frames, tmp_path)
    made = model.generate(
        **inputs, max_new_tokens=128, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    written = made.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    reply = families.progress(frames, task=TASK, model="judge")
    assert reply["progress"] == [(read_score(processor.decode(written, skip_special_tokens=True)) - 1) / 4] * count
    assert (reply["size"], reply["summary"]["stalled"]) == ((inputs["video_grid_thw"][0, 1:] * 16).tolist(), False)

    # The score is coarse, so the odds behind each token are compared too.
    own, capacity, seen = loaded(stock["judge"], tmp_path, family="roboreward"), Capacity((512,), 4000, 2000), []
    series(Runner(own, TorchOps(), capacity, None), capacity, Query(TASK), frames_of(frames), seen)
    wanted = torch.cat(made.logits).log_softmax(1)[:, own.family.digits]
    np.testing.assert_allclose(np.stack(seen[-1][0])[:, :5], wanted, rtol=0, atol=1e-4)


def test_an_answer_that_cannot_be_read_is_an_error(families):
    assert "no score from 1 to 5" in problem(families.post(noise(2), task=TASK, model="mute"), 500, "unreadable_answer")
    assert families.http.get("/health").status_code == 200


@pytest.mark.parametrize(
    ("text", "score"),
    [("ANSWER: 4", 4), ("Step 1 of 2. answer:3, not 5", 3), ("I say 2, or 5.", 5), ("ANSWER: 7", None), ("12", None)],
)
def test_reading_a_score(text, score):
    if score:
        assert read_score(text) == score
    else:
        with pytest.raises(ScoringError):
            read_score(text)


def test_models_says_which_values_depend_on_later_frames(families, server):
    listed = [*families.http.get("/models").json()["models"], *server.http.get("/models").json()["models"]]
    found = {model["family"]: model["depends_on_later_frames"] for model in listed}
    assert found == {"topreward": True, "roboreward": True, "robometer": False, "goal": False}


def test_very_short_videos_are_scored(families, shared):
    for name, count in {"single_frame.mp4": 1, "fps_1.mp4": 6}.items():
        for model in ("top", "judge"):
            assert len(families.progress(shared / "videos" / name, task=TASK, model=model)["progress"]) == count


def test_labelling_does_not_rank_a_scaled_failure_as_a_success(families, tmp_path):
    from benchmarks.synthetic.dataset import write_dataset

    dataset = write_dataset(tmp_path / "dataset", 1, 1, (64, 64))
    done = headway(
        tmp_path, "label", dataset, "--url", families.url, "--model", "top", "--output", "out.parquet", "--json"
    )
    assert done.returncode == 0, done.stderr
    assert pq.read_table(tmp_path / "out.parquet")["progress_sparse"].to_pylist() == [1]
    assert '"fails"' in done.stdout
