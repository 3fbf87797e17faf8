"""Faults in the device, the decoder and the disk, and the end of the process."""

import json
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.media.videos import encode
from tests.production import rig
from tests.production.rig import CLIP, MB, TASK, begin_upload, close_code, form, heard, held, stream, until
from tests.support.clips import noise
from tests.support.server import npy, problem


@pytest.mark.parametrize(("order", "status", "code"), [("oom", 503, "out_of_memory"), ("nan", 500, "not_finite")])
def test_a_failed_request_spares_its_batch_mates(tight, server, tmp_path, order, status, code):
    clips, replies = [noise(2, seed=status + seed) for seed in range(4)], []
    with held(tight, tmp_path) as pool:
        for clip, task in zip(clips, [TASK, order, TASK, TASK], strict=True):
            queued = tight.metric("headway_queued_tokens")
            replies.append(pool.submit(tight.post, clip, task=task))
            until(lambda queued=queued: tight.metric("headway_queued_tokens") > queued)
    problem(replies.pop(1).result(), status, code)
    after = tight.post(guilty := clips.pop(1), task=TASK)
    for clip, reply in zip([*clips, guilty], [*(reply.result() for reply in replies), after], strict=True):
        assert reply.json()["progress"] == pytest.approx(server.progress(clip, task=TASK)["progress"], abs=1e-5)
    assert tight.http.get("/health").status_code == 200


def test_a_retry_comes_on_a_new_connection_so_that_it_can_reach_another_replica(tight):
    closed = {task: tight.post(CLIP, task=task).headers.get("connection") for task in (TASK, "", "oom")}
    assert closed == {TASK: None, "": None, "oom": "close"}


def test_nan_is_never_a_score_on_any_route(tight):
    frames = npy(CLIP)
    problem(rig.post(tight, "/preference", task="nan", frames_a=frames, frames_b=frames), 500, "not_finite")
    sample = '{"sample_type": "progress", "trajectory": {"frames": {"__numpy_file__": "f"}, "task": "nan"}}'
    problem(rig.post(tight, "/evaluate_batch_npy", sample_0=sample, f=frames), 500, "not_finite")
    with stream(tight, {"task": "nan"}) as opened:
        opened.send(npy(CLIP[0]))
        assert (heard(opened)["ready"], heard(opened)["code"], close_code(opened)) == (True, "not_finite", 1011)


def test_a_decoder_that_hangs_or_crashes_costs_one_request(tight, tmp_path):
    video, marker = encode(10), tmp_path / "hanging"
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(tight.post, f"hang {marker}".encode(), task=TASK)
        until(marker.exists)
        assert tight.metric("headway_open_requests") == 1
        assert tight.http.get("/health").status_code == 200
        problem(tight.post(b"crash", task=TASK), 422, "decoder_crashed")
        tight.progress(video, task=TASK)
        problem(hanging.result(), 422, "decode_timeout")
    tight.progress(video, task=TASK)
    rig.idle(tight)


def test_no_temporary_file_outlives_its_request(tight, tmp_path):
    large = noise(20, 320, 320)
    body = form(task=TASK, frames=npy(large))[1]
    with begin_upload(tight, len(body)) as abandoned:
        abandoned.sendall(body[:-10])
        until(lambda: rig.temporary_files(tight))
    rig.idle(tight)
    with held(tight, tmp_path):
        with begin_upload(tight, len(body)) as impatient:
            impatient.sendall(body)
            until(lambda: tight.metric("headway_queued_tokens") > 1000)
        until(lambda: tight.metric("headway_open_requests") == 1)
    for task, status in [("oom", 503), ("", 422), (TASK, 200)]:
        assert tight.post(large, task=task, max_frames=2).status_code == status
        rig.idle(tight)
    assert not [path for path in tight.log.parent.iterdir() if path.is_file() and path.suffix not in (".log", ".yaml")]


def test_frames_on_disk_go_with_their_request(tight, tmp_path):
    """However it ends. This server keeps no frames in memory."""
    video = encode(4)
    for task, status in [(TASK, 200), ("oom", 503), ("nan", 500)]:
        sample = json.dumps(
            {"sample_type": "progress", "trajectory": {"frames": {"__numpy_file__": "f"}, "task": task}}
        )
        for route, parts in {
            "/progress": {"task": task, "video": video},
            "/preference": {"task": task, "video_a": video, "frames_b": npy(CLIP)},
            "/evaluate_batch_npy": {"sample_0": sample, "sample_1": sample, "f": npy(CLIP)},
        }.items():
            assert rig.post(tight, route, **parts).status_code == status
            rig.idle(tight)
        with stream(tight, {"task": task}) as opened:
            opened.send(npy(CLIP[0]))
            assert (heard(opened)["ready"], heard(opened).get("status", 200)) == (True, status)
        rig.idle(tight)
    problem(rig.post(tight, "/preference", task=TASK, video_a=video, video_b=video[:99]), 422)
    rig.idle(tight)
    with held(tight, tmp_path):
        assert rig.temporary_files(tight)


def test_samples_that_fail_at_once_keep_no_frames(tight, tmp_path):
    """Only one of their errors becomes the reply. This server collects no garbage."""
    sample = json.dumps({"sample_type": "progress", "trajectory": {"frames": {"__numpy_file__": "f"}, "task": "late"}})
    with held(tight, tmp_path) as pool:
        files = len(rig.temporary_files(tight))
        reply = pool.submit(
            rig.post, tight, "/evaluate_batch_npy", **{f"sample_{n}": sample for n in range(4)}, f=npy(CLIP)
        )
        until(lambda: len(rig.temporary_files(tight)) == files + 4)
    problem(reply.result(), 503, "out_of_memory")
    rig.idle(tight)


def test_a_client_that_never_reads_is_dropped(tight):
    with rig.dial(tight) as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)
        process, address = rig.family(tight)[0], deaf.getsockname()
        until(lambda: address in [each.raddr for each in process.net_connections()])
        until(lambda: address not in [each.raddr for each in process.net_connections()])


def test_a_full_disk_is_a_429(tight):
    before = resource.prlimit(tight.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(tight.process.pid, resource.RLIMIT_FSIZE, (5 * MB, before[1]))
    try:
        problem(tight.post(noise(20, 320, 320), task=TASK), 429, "storage_full")
    finally:
        resource.prlimit(tight.process.pid, resource.RLIMIT_FSIZE, before)
    rig.idle(tight)


def expect_death(server, cause):
    dead = until(lambda: (reply := server.http.get("/health/live")).status_code != 200 and reply)
    assert cause in problem(dead, 503, "worker_stopped")
    assert server.process.wait(60) == 1


def test_a_sticky_device_error_ends_the_process(start):
    with start() as server:
        problem(server.post(CLIP, task="sticky"), 503, "worker_stopped")
        assert server.http.get("/health").status_code == 503
        expect_death(server, "has died")


def test_a_stuck_worker_ends_the_process(start, tmp_path):
    with start("--max-step-seconds", 2) as server, held(server, tmp_path) as pool:
        expect_death(server, "stuck")
        problem(pool.holder.result(), 503)


def accepts(server):
    try:
        rig.dial(server).close()
    except ConnectionError:
        return False
    return True


def test_sigterm_drains(start, tmp_path):
    with start("--drain-seconds", 2) as server, stream(server) as waiting, stream(server) as working:
        assert (heard(waiting)["ready"], heard(working)["ready"]) == (True, True)
        decoders = rig.family(server)[1:]
        with held(server, tmp_path) as pool:
            working.send(npy(CLIP[0]))
            server.process.send_signal(signal.SIGTERM)
            unready = until(lambda: (reply := httpx.get(f"{server.url}/health", trust_env=False)).is_error and reply)
            problem(unready, 503, "shutting_down")
            assert server.http.get("/health/live").status_code == 200
            late = pool.submit(server.post, CLIP, task=TASK)
            assert close_code(waiting) == 1012
            until(lambda: not accepts(server))
        assert (pool.holder.result().status_code, late.result().status_code) == (200, 200)
        assert (heard(working)["index"], close_code(working)) == (0, 1012)
        assert server.process.wait(60) == 0
        assert not any(decoder.is_running() for decoder in decoders)
        assert {line["level"] for line in rig.logged(server)} == {"info"}


def test_a_second_ctrl_c_ends_it_without_waiting(start, tmp_path):
    with start("--drain-seconds", 3600) as server, held(server, tmp_path):
        server.process.send_signal(signal.SIGINT)
        until(lambda: "Shutting down" in server.log.read_text())
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0


def test_work_past_the_deadline_is_told_to_try_again(start, tmp_path):
    with start("--shutdown-seconds", 0.2) as server, stream(server) as working:
        assert heard(working)["ready"]
        with held(server, tmp_path) as pool:
            queued = server.metric("headway_queued_tokens")
            working.send(npy(CLIP[0]))
            until(lambda: server.metric("headway_queued_tokens") > queued)
            server.process.send_signal(signal.SIGTERM)
            problem(pool.holder.result(), 503, "shutting_down")
            assert close_code(working) == 1012
        assert server.process.wait(60) == 0
