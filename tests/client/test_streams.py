"""Streams against real servers."""

import asyncio
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from websockets.sync.server import serve as serve_sockets

import headway
from benchmarks.launch import until
from headway import AsyncClient, MediaError, RequestError
from headway.client.stream import MEMORY_BYTES
from tests.support.clips import noise
from tests.support.server import serve

TASK, FRAMES = "open the drawer", noise(14)


def assert_same(scores, expected):
    assert len(scores) == len(expected)
    for score, other in zip(scores, expected, strict=True):
        assert score.model_dump() == pytest.approx(other.model_dump(), abs=1e-5)


def unbroken(client, frames, **options):
    with client.stream(TASK, **options) as stream:
        return [stream.push(frame) for frame in frames]


def test_a_stream_gives_what_prefix_mode_gives(client, server):
    expected = server.progress(FRAMES, task=TASK, mode="prefix", context=3)
    with client.stream(TASK, context=3) as stream:
        assert (stream.info.model, stream.info.context) == ("tiny", 3)
        scores = [stream.push(Image.fromarray(frame) if at % 2 else frame) for at, frame in enumerate(FRAMES)]
    assert [score.index for score in scores] == expected["frame_indices"]
    assert [score.progress for score in scores] == pytest.approx(expected["progress"], abs=1e-5)
    assert [score.success for score in scores] == pytest.approx(expected["success"], abs=1e-5)
    with pytest.raises(RequestError, match="closed"):
        stream.push(FRAMES[0])


def test_bad_options_fail_on_opening(client):
    for options, cause in [({"model": "nope"}, "nope"), ({"model": "goal"}, "goal image"), ({"skip": 1}, "skip")]:
        with pytest.raises(RequestError, match=cause), client.stream(TASK, **options):
            pass


def test_a_bad_frame_is_left_out_and_the_episode_goes_on(client):
    scores, reused = [], np.empty_like(FRAMES[0])
    bad = {2: b"no image", 4: FRAMES[0, :32], 6: FRAMES[0] / 255, 9: np.moveaxis(FRAMES[0], -1, 0)}
    with client.stream(TASK) as stream:
        for at, frame in enumerate(FRAMES):
            if at in bad:
                with pytest.raises(MediaError):
                    stream.push(bad[at])
            reused[:] = frame  # As a camera driver reuses its buffer.
            scores.append(stream.push(reused))
    assert_same(scores, unbroken(client, FRAMES))


def test_a_cancelled_push_leaves_no_stale_reply(server, connect_as):
    async def run():
        async with AsyncClient(server.url) as client, client.stream(TASK) as stream:
            first = await stream.push(FRAMES[0])
            pushing = asyncio.create_task(stream.push(FRAMES[9]))
            await asyncio.sleep(0)
            with pytest.raises(RequestError, match="one frame at a time"):
                await stream.push(FRAMES[8])
            pushing.cancel()
            await asyncio.wait([pushing])
            assert pushing.cancelled()
            return [first, await stream.push(FRAMES[1])]

    assert_same(asyncio.run(run()), unbroken(connect_as("blocking", server.url), FRAMES[:2]))


def test_a_long_stream_is_replayed_from_disk(server, connect_as):
    client, frames = connect_as("blocking", server.url), noise(50, 480, 640)
    with client.stream(TASK, max_pixels=4096) as stream:
        tracemalloc.start()
        scores = [stream.push(frame) for frame in frames[:-1]]
        with pytest.raises(MediaError):
            stream.push(b"ends the connection")
        scores.append(stream.push(frames[-1]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.5 * MEMORY_BYTES < frames.nbytes
    expected = client.progress(frames, TASK, mode="prefix", max_pixels=4096)
    assert [score.progress for score in scores] == pytest.approx(expected.progress, abs=1e-5)


def test_streams_survive_a_restart(tmp_path, generated, dinov2, connect_as):
    """The first server is killed. The second has another default, and other weights under one name."""
    same = {"tiny": {"source": generated()}, "goal": {"family": "goal", "source": dinov2}}
    before, after = same | {"other": same["tiny"]}, {"other": {"source": generated(seed=1)}} | same
    cases = [
        ("blocking", {}),
        ("asyncio", {"mode": "sequence"}),
        ("blocking", {"model": "goal", "goal": FRAMES[-1, ..., ::-1], "channels": "bgr"}),
    ]
    flags = "--api-key", "secret", "--max-upload-bytes", 10**6, "--max-source-pixels", 10**5
    with serve(tmp_path, before, *flags, wait=False) as first:
        clients = [connect_as(kind, first.url, "secret") for kind, _ in cases]
        clients[0].wait_ready()
        first.settle()
        expected = [unbroken(client, FRAMES, **options) for client, (_, options) in zip(clients, cases, strict=True)]
        streams = [client.stream(TASK, **options) for client, (_, options) in zip(clients, cases, strict=True)]
        scores = [[stream.push(frame) for frame in FRAMES[:10]] for stream in streams]
        swapped = clients[0].stream(TASK, model="other")
        swapped.push(FRAMES[0])

    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(streams[0].push, FRAMES[10])  # While nothing listens, and then while the model loads.
        port = first.url.rpartition(":")[2]
        with serve(tmp_path, after, *flags, "--port", port, "--stream-idle-seconds", 1) as second:
            scores[0].append(pushing.result())
            assert second.metric("headway_frames_scored_total") == 1  # The ten before it cost no forward.
            until(lambda: second.metric("headway_requests_total", route="/stream", status="422"))  # Closed as idle.
            for stream, got, wanted in zip(streams, scores, expected, strict=True):
                got += [stream.push(frame) for frame in FRAMES[len(got) :]]
                assert_same(got, wanted)
            with pytest.raises(headway.ModelChanged, match="other"):
                swapped.push(FRAMES[1])
            for stream in (*streams, swapped):
                stream.close()

            # A refusal that comes before the upload ends must not pass for a dropped connection.
            for kind in ("blocking", "asyncio"):
                stranger, large = connect_as(kind, second.url, "wrong", retry_seconds=0), bytes(20 * 10**6)
                with pytest.raises(headway.Unauthorized):
                    stranger.progress(large, TASK)
                with pytest.raises(headway.Unauthorized):
                    stranger.stream(TASK).push(FRAMES[0])
                with pytest.raises(headway.TooLarge):
                    connect_as(kind, second.url, "secret", retry_seconds=0).stream(TASK).push(large)
                with pytest.raises(headway.TooLarge):
                    connect_as(kind, second.url, "secret", retry_seconds=0).progress(large, TASK)


def test_a_push_to_a_server_that_reads_nothing_times_out(connect, server):
    with headway.Client(server.url) as real, real.stream(TASK) as stream:
        ready, over = stream.info.model_dump_json(), threading.Event()

    def deaf(socket):
        socket.recv()
        socket.protocol.receive_data = lambda data: over.wait()
        socket.send(ready)
        over.wait()

    with serve_sockets(deaf, "127.0.0.1", 0, close_timeout=0) as mock:
        threading.Thread(target=mock.serve_forever).start()
        try:
            client = connect(f"127.0.0.1:{mock.socket.getsockname()[1]}", timeout=1)
            with client.stream(TASK) as stream, pytest.raises(headway.TimedOut):
                stream.push(np.zeros((4000, 4000, 3), np.uint8))
        finally:
            over.set()


FORKS = """
import os, sys
import numpy as np
from headway import Client, RequestError

def lengths(count):
    return {len(client.progress(np.zeros((count, 32, 32, 3), np.uint8), "a").progress) for _ in range(10)}

frame = np.zeros((32, 32, 3), np.uint8)
with Client(sys.argv[1], timeout=30, retry_seconds=0) as client, client.stream("a") as stream:
    client.models()
    child = os.fork()
    assert lengths(2 if child else 3) == {2 if child else 3}
    if not child:
        try:
            stream.push(frame)
        except RequestError as error:
            print(error)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    print(stream.push(frame).index, lengths(1))
"""


def test_a_forked_child_shares_no_connection_with_its_parent(server):
    done = subprocess.run([sys.executable, "-c", FORKS, server.url], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["The stream was opened before a fork. Open one in each process.", "0 {1}"], (
        done.stderr
    )
