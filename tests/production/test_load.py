"""Too much work at once, a great deal of it over time, and the largest things that users bring."""

import asyncio
import http.client
import json
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

from benchmarks.launch import COMMAND
from headway.config.models import ASSETS
from tests.media.cards import draw_card
from tests.media.videos import encode
from tests.production import rig
from tests.production.rig import CLIP, MB, TASK, form, heard, stream
from tests.production.test_fuzz import SAMPLE
from tests.support.clips import noise
from tests.support.server import npy, problem

PROBER = """
import http.client, select, sys, time
while not select.select([sys.stdin], [], [], 0.1)[0]:
    for path in ("/health", "/health/live"):
        began = time.perf_counter()
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        connection.request("GET", path, headers={"connection": "close"})
        reply = connection.getresponse()
        reply.read()
        print(reply.status, time.perf_counter() - began)
"""


def resident(server):
    return sum(map(rig.memory, rig.family(server)))


async def offer(server, video, rate, seconds):
    """Requests that arrive at a set rate however they are answered. Each has its own task, so no cache helps."""
    kind, template = form(task="task @@@@@@", video=video)
    head = (
        f"POST /progress HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {len(template)}\r\n\r\n"
    )

    async def one(number):
        await asyncio.sleep(number / rate)
        began = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(server.url).port)
        with closing(writer):
            writer.write(head.encode() + template.replace(b"@@@@@@", b"%06d" % number, 1))
            status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = dict(line.split(": ", 1) for line in lines)
            body = await reader.readexactly(int(headers["content-length"]))
        return f"task {number:06}", int(status.split()[1]), headers, json.loads(body), time.perf_counter() - began

    async def watch():
        return [await asyncio.sleep(seconds / 10) or resident(server) for _ in range(10)]

    return await asyncio.gather(watch(), *map(one, range(int(rate * seconds))))


@pytest.mark.slow
def test_ten_times_capacity(start, server):
    video, seconds = (ASSETS / "example.mp4").read_bytes(), 90
    with start("--memory", "300MB", command=COMMAND) as loaded:
        began = time.perf_counter()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: loaded.progress(video, task=f"warm {number}"), range(80)))
        capacity = 80 / (time.perf_counter() - began)
        command = [sys.executable, "-c", PROBER, str(httpx.URL(loaded.url).port)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as prober:
            sizes, *replies = asyncio.run(offer(loaded, video, 10 * capacity, seconds))
            probes = np.loadtxt(prober.communicate()[0].splitlines())
        rig.idle(loaded)
    counts, waits = Counter(reply[1] for reply in replies), [reply[4] for reply in replies if reply[1] == 429]
    print(f"capacity {capacity:.1f}/s, {counts}, memory in MB {[size // MB for size in sizes]}")
    for name, values in {"429": waits, "probe": probes[:, 1]}.items():
        print(f"{name}: median, p99 and max in ms {np.percentile(values, [50, 99, 100]) * 1000}")
    assert counts.keys() == {200, 429}
    for task, status, headers, body, _ in replies:
        if status == 200:
            assert body["progress"] == pytest.approx(server.progress(video, task=task)["progress"], abs=1e-5)
        else:
            assert (body["code"], headers["retry-after"]) == ("overloaded", "1")
    assert set(probes[:, 0]) == {200}
    assert probes[:, 1].max() < 0.1
    assert np.percentile(waits, 99) < 1
    assert max(sizes[7:]) < 1.03 * max(sizes[:7])  # It rises until every admitted request has been decoded.


def mixed(server, seed, count):
    """Requests of every kind, good and bad, on one connection. Returns how many of each were sent."""
    frames, video = npy(CLIP), encode([draw_card(number, (48, 80)) for number in range(6)])
    kinds = {
        "repeated": (40, "/progress", form(task=TASK, frames=frames), 200),
        "new task": (8, "/progress", form(task="task @@@@@@", frames=frames), 200),
        "prefix": (10, "/progress", form(task=TASK, mode="prefix", frames=frames), 200),
        "video": (6, "/progress", form(task=TASK, video=video), 200),
        "spooled": (0.2, "/progress", form(task=TASK, max_frames=2, frames=npy(noise(300))), 200),
        "preference": (8, "/preference", form(task=TASK, frames_a=frames, frames_b=frames), 200),
        "batch": (8, "/evaluate_batch_npy", form(sample_0=SAMPLE, sample_1=SAMPLE, f=frames), 200),
        "bad video": (3, "/progress", form(task=TASK, video=video[:200]), 422),
        "bad field": (6, "/progress", form(**{"field@@@@@@": 1}), 422),
        "bad route": (3, "/elsewhere", form(), 404),
        "stream": (4,),
        "abandoned": (3,),
    }
    chance = random.Random(seed)
    chosen = chance.choices(list(kinds), [each[0] for each in kinds.values()], k=count)
    with closing(http.client.HTTPConnection("127.0.0.1", httpx.URL(server.url).port, timeout=60)) as connection:
        for name in chosen:
            if name == "stream":
                with stream(server) as opened:
                    opened.send(npy(CLIP[0]))
                    assert (heard(opened)["ready"], heard(opened)["index"]) == (True, 0)
            elif name == "abandoned":
                body = kinds["repeated"][2][1]
                with rig.begin_upload(server, len(body)) as abandoned:
                    abandoned.sendall(body[: chance.choice([0, 1000, len(body)])])
            else:
                _, route, (kind, body), status = kinds[name]
                body = body.replace(b"@@@@@@", b"%06d" % chance.randrange(10**6), name in ("new task", "bad field"))
                connection.request("POST", route, body, {"content-type": kind})
                reply = connection.getresponse()
                assert (reply.read() and reply.status) == status, name
    return Counter(chosen)


def footprint(server):
    rig.idle(server)
    processes = rig.family(server)
    return {
        "MB": resident(server) // MB,
        "files": sum(process.num_fds() for process in processes),
        "threads": sum(process.num_threads() for process in processes),
        "processes": len(processes),
        "metric lines": server.http.get("/metrics").text.count("\n"),
    }


@pytest.mark.slow
def test_a_soak_shows_no_growth(start):
    """Pools of threads, processes and cache fill during the first fifth, and must then stay as they are."""
    with start("--memory", "300MB", "--golden-interval", 10, command=COMMAND) as server, ThreadPoolExecutor() as pool:
        sent, marks = Counter(), []
        for part in range(10):
            sent += sum(pool.map(lambda seed: mixed(server, seed, 1250), range(4 * part, 4 * part + 4)), Counter())
            marks.append(footprint(server))
            print(sent.total(), marks[-1], flush=True)
        assert {line["level"] for line in rig.logged(server)} == {"info"}
    assert sent.total() == 50_000
    # Four clients need four decoders and a few threads, but may not all have met until late.
    for name, slack in {"MB": 20, "files": 0, "threads": 4, "processes": 0, "metric lines": 0}.items():
        assert max(mark[name] for mark in marks[5:]) <= max(mark[name] for mark in marks[:5]) + slack, name


def cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in rig.family(server))


@pytest.mark.slow
def test_a_ten_times_longer_video(start):
    """One minute and ten, at 640x480 and 30 frames a second, with 3 scored for each second or 16 in all."""
    cards = [draw_card(number, (480, 640)) for number in range(30)]
    second = encode(cards, "h264", preset="ultrafast")
    costs = {}
    with start("--memory", "300MB", command=COMMAND) as server:
        for minutes in (1, 1, 10):  # The first warms up.
            for mode, fields in {"sequence": {}, "prefix": {"max_pixels": 160_000}}.items():
                began = cpu_seconds(server)
                with rig.growth(server) as grown:
                    reply = server.progress(second * 60 * minutes, task=f"{len(costs)} {began}", mode=mode, **fields)
                    peak = sum(rig.memory(process, "VmHWM") for process in rig.family(server))
                assert reply["source_frames"] == 1800 * minutes
                costs[mode, minutes] = cpu_seconds(server) - began, peak / MB, grown() / MB
    print("CPU seconds, peak MB and its rise:", costs)
    for mode in ("sequence", "prefix"):
        assert costs[mode, 10][0] <= 10 * costs[mode, 1][0]
        assert costs[mode, 10][1] <= 1.1 * costs[mode, 1][1]


@pytest.mark.slow
def test_the_default_limits_admit_what_users_bring(start):
    grain = np.random.default_rng(0).integers(0, 256, (10, 480, 640, 3), np.uint8)
    piece = encode(list(grain), "h264", preset="ultrafast", qp="0")
    uploads = {
        "200 MB video": lambda: piece * -(-200 * MB // len(piece)),
        "4K video": lambda: encode([draw_card(number, (2160, 3840)) for number in range(10)], preset="ultrafast"),
        "4K array": lambda: noise(4, 2160, 3840),
        "600-frame array": lambda: noise(600, 480, 640),
    }
    with start("--memory", "300MB", command=COMMAND) as server:
        server.progress(grain, task=TASK)
        for name, make in uploads.items():
            with rig.growth(server) as grown:
                server.progress(make(), task=TASK)
                print(f"{name}: {grown() // MB} MB more")
                assert grown() < 400 * MB
        with rig.begin_upload(server, 2 * 10**9 + 1) as unsent:
            problem(rig.answer(unsent), 413)
        rig.idle(server)
