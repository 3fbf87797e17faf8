"""Each limit, just under and far over. A refusal must come before the model runs, and cost little memory."""

import io
import json
import select
import struct
import zlib
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from PIL import Image

from tests.media.videos import encode
from tests.production import rig
from tests.production.conftest import TIGHT
from tests.production.rig import (
    CLIP,
    MB,
    TASK,
    answer,
    begin_upload,
    close_code,
    form,
    heard,
    held,
    post,
    stream,
    until,
)
from tests.support.clips import noise
from tests.support.server import npy, problem


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tight):
    yield
    rig.idle(tight)
    tight.progress(CLIP, task=TASK)


@contextmanager
def cheaply(server):
    steps = server.metric("headway_steps_total")
    with rig.growth(server) as grown:
        yield
        assert grown() < 64 * MB
    assert server.metric("headway_steps_total") == steps


def busy(reply):
    assert int(reply.headers["retry-after"]) > 0
    assert reply.headers["connection"] == "close"
    return problem(reply, 429, "overloaded")


def png(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def padded(size):
    """A valid form of exactly this size."""
    kind, body = form(task=TASK, frames=npy(noise(size // CLIP[0].nbytes - 1)), max_frames=2)
    return {"content": body.ljust(size), "headers": {"content-type": kind}}


def sample(task=TASK, metadata="null"):
    trajectory = json.dumps({"frames": {"__numpy_file__": "f"}, "task": task})
    return f'{{"sample_type": "progress", "trajectory": {trajectory}, "metadata": {metadata}}}'


def test_upload_bytes(tight):
    limit = TIGHT["max-upload-bytes"]
    assert tight.http.post("/progress", **padded(limit)).status_code == 200
    with cheaply(tight):
        assert "--max-upload-bytes" in problem(tight.http.post("/progress", **padded(limit + 1)), 413)
        with begin_upload(tight, 10**15) as unsent:
            problem(answer(unsent), 413)


def test_upload_bytes_are_counted_as_they_arrive(tight):
    start = form(video=b"@")[1].partition(b"@")[0]
    with cheaply(tight), begin_upload(tight) as connection:
        for chunk in [start, *[bytes(MB)] * 100]:
            if select.select([connection], [], [], 0)[0]:
                break
            connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        problem(answer(connection), 413, "too_large")  # The body has not ended.


def test_bytes_in_flight(tight, tmp_path):
    with held(tight, tmp_path) as pool:
        replies = [pool.submit(tight.http.post, "/progress", **padded(7 * MB))]
        until(lambda: tight.metric("headway_upload_bytes") > 7 * MB)
        with begin_upload(tight, 5 * MB) as unsent:
            assert "--max-inflight-bytes" in busy(answer(unsent))
        undeclared = padded(7 * MB)
        busy(tight.http.post("/progress", content=iter([undeclared["content"]]), headers=undeclared["headers"]))
        room = TIGHT["max-inflight-bytes"] - int(tight.metric("headway_upload_bytes"))
        replies.append(pool.submit(tight.http.post, "/progress", **padded(room)))
        until(lambda: tight.metric("headway_upload_bytes") == TIGHT["max-inflight-bytes"])
    assert [reply.result().status_code for reply in replies] == [200, 200]


def test_requests_at_once(tight, tmp_path):
    with held(tight, tmp_path) as pool:
        replies = [pool.submit(tight.post, CLIP, task=TASK) for _ in range(TIGHT["max-requests"] - 1)]
        until(lambda: tight.metric("headway_open_requests") == TIGHT["max-requests"])
        for _ in range(60):
            with begin_upload(tight, MB) as unsent:
                assert "--max-requests" in busy(answer(unsent))
        assert tight.http.get("/health").status_code == 200
    assert {reply.result().status_code for reply in replies} == {200}


def test_queued_tokens(tight, tmp_path):
    with held(tight, tmp_path) as pool:
        replies = []
        while (queued := tight.metric("headway_queued_tokens")) <= TIGHT["max-queued-tokens"]:
            replies.append(pool.submit(tight.post, noise(12, 320, 320), task=TASK))
            until(lambda: tight.metric("headway_queued_tokens") > queued)
        with begin_upload(tight, 1000) as unsent:
            assert "tokens are waiting" in busy(answer(unsent))
        with stream(tight) as refused:
            assert (heard(refused)["status"], close_code(refused)) == (429, 1013)
    assert [reply.result().status_code for reply in replies] == [200] * 3


def test_pixels(tight):
    fits, over = noise(1, 320, 320), noise(1, 320, 322)
    for upload in ({"frames": npy(fits)}, {"frames": png(fits[0])}, {"video": encode(list(fits))}):
        assert post(tight, task=TASK, **upload).status_code == 200
    header = b"IHDR" + struct.pack(">2I5B", 60_000, 60_000, 8, 2, 0, 0, 0)
    bomb = png(fits[0])[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(fits[0])[33:]
    claim = npy(fits).replace(b"(1, 320, 320, 3), }    ", b"(1, 99999, 99999, 3), }")
    videos = [encode(list(over)), encode([np.zeros((2160, 3840, 3), np.uint8)], preset="ultrafast")]
    with cheaply(tight):
        for frames in (npy(over), png(over[0]), bomb, claim):
            problem(post(tight, task=TASK, frames=frames), 413, "frame_too_large")
        for video in videos:
            problem(tight.post(video, task=TASK), 413, "frame_too_large")
        problem(post(tight, "/evaluate_batch_npy", sample_0=sample(), f=claim), 413, "frame_too_large")
        with stream(tight) as opened:
            assert heard(opened)["ready"]
            opened.send(bomb)
            assert heard(opened)["code"] == "frame_too_large"


def test_frames(tight):
    limit, every = TIGHT["max-scored-frames"], {"task": TASK, "max_frames": 10**9}
    assert len(tight.progress(noise(limit), **every)["progress"]) == limit
    halves = {"sample_0": sample(), "sample_1": sample()}
    assert post(tight, "/evaluate_batch_npy", **halves, f=npy(noise(limit // 2))).status_code == 200
    video, specks = encode(400, preset="ultrafast"), np.zeros((2 * MB, 1, 1, 3), np.uint8)
    with cheaply(tight):
        for reply in (
            tight.post(noise(limit + 1), **every),
            tight.post(specks, **every),
            tight.post(video, fps=0, **every),
            tight.post(CLIP, frame_indices=",".join("0" * 9000), **every),
            post(tight, "/evaluate_batch_npy", **halves, f=npy(noise(limit // 2 + 1))),
        ):
            problem(reply, 422, "too_many_frames")


def test_task_length_and_text_bytes(tight):
    limit = TIGHT["max-task-chars"]
    tight.progress(CLIP, task="é" * limit)
    nearly = sample(metadata=json.dumps("x" * (TIGHT["max-text-bytes"] - 200)))
    assert post(tight, "/evaluate_batch_npy", sample_0=nearly, f=npy(CLIP)).status_code == 200
    with cheaply(tight):
        problem(tight.post(CLIP, task="x" * (limit + 1)), 422, "task_too_long")
        problem(post(tight, "/evaluate_batch_npy", sample_0=sample("x" * 9000), f=npy(CLIP)), 422, "task_too_long")
        assert "--max-text-bytes" in problem(tight.post(CLIP, task="x" * 7 * MB), 413, "text_too_long")
        with stream(tight, {"task": "x" * MB}) as refused:
            assert heard(refused)["code"] == "task_too_long"
        with stream(tight, {"recent": [0] * 300_000}) as refused:
            assert heard(refused)["code"] == "text_too_long"


def test_parts(tight):
    image = png(CLIP[0])
    assert post(tight, task=TASK, frames=[image] * (TIGHT["max-parts"] - 1)).status_code == 200
    with cheaply(tight):
        problem(post(tight, task=TASK, frames=[image] * TIGHT["max-parts"]), 413, "too_many_parts")
        problem(post(tight, task=TASK, video=[b""] * 5000), 413, "too_many_parts")


def test_json_depth(tight):
    def nested(depth):
        text = sample("[{" * 100, "[" * (depth - 1) + "]" * (depth - 1))
        return post(tight, "/evaluate_batch_npy", sample_0=text, f=npy(CLIP))

    assert nested(TIGHT["max-json-depth"]).status_code == 200
    with cheaply(tight):
        for depth in (TIGHT["max-json-depth"] + 1, 9000):
            problem(nested(depth), 422, "json_too_deep")
        with stream(tight, "[" * 19_000) as refused:
            assert (heard(refused)["code"], close_code(refused)) == ("json_too_deep", 1008)


def test_streams(tight):
    with ExitStack() as stack:
        for _ in range(TIGHT["max-streams"]):
            assert heard(stack.enter_context(stream(tight)))["ready"]
        for _ in range(10):
            with stream(tight) as refused:
                assert (heard(refused)["status"], close_code(refused)) == (429, 1013)


@pytest.mark.parametrize(("side", "room"), [(64, TIGHT["max-stream-frames"]), (320, 3)])
def test_stream_length_and_bytes(tight, side, room):
    with stream(tight, {"skip": room - 1}) as opened:
        assert heard(opened)["ready"]
        for frame in noise(room + 1, side, side):
            opened.send(npy(frame))
        assert heard(opened)["index"] == room - 1
        assert heard(opened)["code"] == "stream_too_long"


def test_stream_message_size(tight):
    with cheaply(tight), stream(tight) as opened:
        assert heard(opened)["ready"]
        opened.socket.sendall(b"\x82\xff" + struct.pack(">QI", 10**12, 0))  # The header of a message of a terabyte.
        assert close_code(opened) == 1009


def test_stalled_senders_are_dropped(tight):
    silent, half_head, refused = rig.dial(tight), rig.dial(tight), begin_upload(tight, 10**12)
    half_head.sendall(b"POST /progress HTTP/1.1\r\nHost: loc")
    problem(answer(refused), 413)
    refused.sendall(b"more")
    with stream(tight) as quiet, begin_upload(tight, 7 * MB) as stalled:
        stalled.sendall(padded(7 * MB)["content"][: 6 * MB])
        problem(answer(stalled), 422, "upload_too_slow")
        assert (heard(quiet)["ready"], heard(quiet)["code"]) == (True, "stream_idle")
    assert all(map(rig.ended, (silent, half_head, refused)))


def test_a_slow_sender_is_served_and_a_trickle_is_not(tight):
    body = form(task=TASK, frames=npy(noise(4)))[1]
    with begin_upload(tight, len(body)) as slow, begin_upload(tight, len(body)) as trickle:
        for at in range(25):  # For longer than --upload-idle-seconds, at 30 kB and at 10 bytes a second.
            slow.sendall(body[3000 * at : 3000 * (at + 1)])
            trickle.sendall(body[at : at + 1])
            select.select([], [], [], 0.1)
        assert answer(slow).status_code == 200
        assert select.select([trickle], [], [], 0)[0]
        problem(answer(trickle), 422, "upload_too_slow")


def test_header_bytes(tight):
    assert tight.http.get("/health", headers={"cookie": "x" * 60_000}).status_code == 200
    with cheaply(tight), rig.dial(tight) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: ")
        for _ in range(200):
            connection.sendall(b"x" * MB)


def test_the_form_parsers_own_limits_are_named(tight):
    kind, body = form(task=TASK, frames=npy(CLIP))
    for length, status in [(4000, 200), (5000, 422)]:
        named = body.replace(b'filename="file"', b'filename="%s"' % (b"x" * length))
        reply = tight.http.post("/progress", content=named, headers={"content-type": kind})
        assert reply.status_code == status
    assert "header size" in problem(reply, 422, "bad_form")


def test_many_images_take_no_more_files_or_memory(server):
    Image.fromarray(noise(1, 320, 320)[0]).save(file := io.BytesIO(), "BMP")
    _, body = form(task=TASK, max_frames=2, frames=[file.getvalue()] * 400)
    with rig.growth(server) as grown, begin_upload(server, len(body)) as connection:
        connection.sendall(body[:-100])
        until(lambda: server.metric("headway_upload_bytes") == len(body) - 100)
        assert len(rig.temporary_files(server)) == 1
        connection.sendall(body[-100:])
        assert answer(connection).json()["source_frames"] == 400
        assert grown() < len(body) / 2


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda body: body[:-30], "bad_form"),
        (lambda body: body.replace(b"Content-Type: ", b"Content Type "), "bad_form"),
        (lambda body: body.replace(b"drawer", "tiroir fermé".encode("cp1252")), "bad_form"),
        (lambda body: body.replace(b' name="task"', b""), "bad_form"),
    ],
)
def test_a_damaged_form_is_refused(tight, change, code):
    kind, body = form(task=TASK, frames=npy(CLIP))
    problem(tight.http.post("/progress", content=change(body), headers={"content-type": kind}), 422, code)
