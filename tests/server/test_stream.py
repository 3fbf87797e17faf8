"""WS /stream."""

import base64
import io
import json
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.clips import noise
from tests.support.server import npy, serve

TASK = "stack the cups"


@contextmanager
def stream(server, **options):
    with connect(server.url.replace("http", "ws") + "/stream", proxy=None) as socket:

        def send(message):
            socket.send(npy(message) if isinstance(message, np.ndarray) else message)
            return json.loads(socket.recv())

        send.socket, send.first = socket, send(json.dumps(options))
        yield send


def closed(send):
    with pytest.raises(ConnectionClosed) as error:
        send.socket.recv()
    return error.value.rcvd.code


@pytest.mark.parametrize("mode", ["prefix", "sequence"])
def test_a_stream_gives_the_values_of_the_whole_clip(server, mode):
    frames = noise(12, 50, 70, seed=len(mode))
    with stream(server, task=TASK, mode=mode) as send:
        assert (send.first["ready"], send.first["model"], send.first["mode"]) == (True, "tiny", mode)
        scores = [send(frame) for frame in frames]
    whole = server.progress(frames, task=TASK, mode=mode)
    assert [score["index"] for score in scores] == list(range(12))
    for name in ("progress", "success"):
        np.testing.assert_allclose([score[name] for score in scores], whole[name], atol=1e-5)
    assert scores[-1]["trend"] == pytest.approx(whole["summary"]["trend"], abs=1e-5)


def test_a_frozen_camera_stalls_at_its_eighth_frame(server):
    (first, goal), file = noise(2, 224, 224), io.BytesIO()
    Image.fromarray(first).save(file, "JPEG")
    with stream(server, model="goal", goal=base64.b64encode(npy(goal)).decode()) as send:
        assert send.first["mode"] == "prefix"
        scores = [send(file.getvalue()) for _ in range(9)]
    assert [score["stalled"] for score in scores] == [False] * 7 + [True] * 2
    assert scores[0]["success"] is None


def test_frames_sent_ahead_are_all_answered_in_order(server):
    with stream(server, task=TASK) as send:
        for frame in noise(60, seed=8):
            send.socket.send(npy(frame))
        assert [json.loads(send.socket.recv())["index"] for _ in range(60)] == list(range(60))


@pytest.mark.parametrize(
    ("message", "code"),
    [(b"not a picture", "not_an_image"), ("text", "bad_message"), (noise(1, 32, 32)[0], "unequal_frame_sizes")],
)
def test_a_bad_frame_ends_the_stream_with_its_cause(server, message, code):
    with stream(server, task=TASK) as send:
        send(noise(1)[0])
        assert (send(message)["code"], closed(send)) == (code, 1008)


@pytest.mark.parametrize(("options", "code"), [({"task": TASK, "fps": 3}, "invalid_field"), ({}, "task_required")])
def test_bad_options_are_refused(server, options, code):
    with stream(server, **options) as send:
        assert (send.first["code"], closed(send)) == (code, 1008)


@pytest.fixture(scope="module")
def cramped(tmp_path_factory, generated):
    flags = ["--memory", "43MB", "--max-stream-frames", 2010, "--golden-interval", 3600]
    with serve(tmp_path_factory.mktemp("cramped"), {"tiny": {"source": generated()}}, *flags) as running:
        yield running


def test_a_long_stream_costs_no_more_for_each_frame_and_is_told_when_it_ends(cramped):
    """Its frames outgrow the feature cache, and then the stream's memory."""
    frames, names = noise(2011, 64, 64), ("headway_frames_encoded_total", "headway_tokens_computed_total")
    with stream(cramped, task=TASK) as send:
        for frame in frames[:2000]:
            send(frame)
        assert cramped.metric(names[0]) > 2100
        for frame in frames[2000:2010]:
            before = [cramped.metric(name) for name in names]
            last = send(frame)
            encoded, tokens = (cramped.metric(name) - count for name, count in zip(names, before, strict=True))
            assert 1 <= encoded <= 4
            assert tokens <= 3 * 12
        assert (send(frames[2010])["code"], closed(send)) == ("stream_too_long", 1008)
    alone = cramped.progress(frames[[0, 669, 1339, 2009]], task=TASK)
    assert last["progress"] == pytest.approx(alone["progress"][-1], abs=1e-5)


def test_a_sequence_stream_that_outgrows_memory_is_told_and_never_thinned(cramped):
    holds = cramped.http.get("/models").json()["models"][0]["max_tokens"]
    with stream(cramped, task=TASK, mode="sequence") as send:
        for count, frame in enumerate(noise(100, 256, 256)):
            if "code" in (reply := send(frame)):
                break
            assert reply["index"] == count
    assert reply["code"] == "does_not_fit"
    assert f"{holds:,}" in reply["detail"]
    assert holds - 200 < count * 72 < holds
