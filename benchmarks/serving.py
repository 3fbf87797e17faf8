"""Whole requests against a real server process, and its start."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import httpx

from benchmarks import inputs
from benchmarks.driver import driven
from benchmarks.forward import ONE_CLIP, SMALL, Workload
from benchmarks.launch import COMMAND, Running, environment, launched, until
from benchmarks.measure import HEADWAY, Bench, Row, seconds
from benchmarks.synthetic.video import rollout
from headway import Client
from headway.engine.golden import default_case

CLIENTS = 32


def command(bench: Bench, *arguments: object) -> None:
    """Run `headway` with the benchmark's model."""
    line = [*COMMAND, *map(str, arguments)]
    subprocess.run(line, env=environment(bench.scratch), cwd=bench.scratch, check=True, capture_output=True)


@contextmanager
def served(bench: Bench) -> Iterator[tuple[Running, float]]:
    """A server with a recorded golden and warm caches, and the seconds that it took to be ready."""
    bench.config(golden="golden.json")
    if not (bench.scratch / "golden.json").exists():
        command(bench, "golden", "record")
    began = time.perf_counter()
    with launched(bench.scratch, "--golden-interval", 1e6) as server:
        server.settle()
        assert server.http.get("/health").is_success, server.log.read_text()
        yield server, time.perf_counter() - began


def _one_array(bench: Bench, server: Running) -> Row:
    pairs = []
    for _ in range(1 + 3 * bench.repeats):
        files, fields = {"frames": inputs.npy(inputs.pixels(10, SMALL))}, {"task": inputs.task()}
        request = server.http.build_request("POST", "/progress", files=files, data=fields)
        began = time.perf_counter()
        timings = server.http.send(request).raise_for_status().json()["timings"]
        pairs.append((1000 * (time.perf_counter() - began), timings["forward_ms"]))
    whole, forward = map(statistics.median, zip(*pairs[1:], strict=True))
    notes = {"ms over the forward": statistics.median(a - b for a, b in pairs[1:])}
    return Row(f"HTTP request with a `.npy`, {ONE_CLIP}", {HEADWAY: whole, "its forward": forward}, notes=notes)


def _many_videos(bench: Bench, server: Running, each: int) -> float:
    """Milliseconds for each video."""
    videos = [rollout(bench.scratch / "clip.mp4").read_bytes() for _ in range(CLIENTS * (1 + each))]

    async def client(http: httpx.AsyncClient, own: list[bytes]) -> None:
        for video in own:
            (await http.post("/progress", files={"video": video}, data={"task": inputs.task()})).raise_for_status()

    async def crowd(videos: list[bytes]) -> float:
        async with httpx.AsyncClient(base_url=server.url, timeout=None, trust_env=False) as http:
            began = time.perf_counter()
            await asyncio.gather(*(client(http, videos[at::CLIENTS]) for at in range(CLIENTS)))
            return 1000 * (time.perf_counter() - began) / len(videos)

    asyncio.run(crowd(videos[:CLIENTS]))  # Starts the decoder processes.
    return asyncio.run(crowd(videos[CLIENTS:]))


def _mix(bench: Bench, server: Running, client: Client) -> Row:
    """A live stream's wait for each frame while long and short requests keep the device busy."""
    clips = [rollout(bench.scratch / f"short-{at}.mp4") for at in range(4)]
    episode = inputs.pixels(2000 if bench.gpu else 64, SMALL)

    def waits() -> list[float]:
        with client.stream(inputs.task()) as stream:
            return [1000 * seconds(stream.push, frame) for frame in inputs.pixels(16, SMALL)]

    alone = waits()
    with ThreadPoolExecutor(3) as pool:
        others = [pool.submit(client.progress, episode, inputs.task(), mode="prefix")]
        others += [pool.submit(client.progress, clip, inputs.task()) for clip in clips]
        until(partial(server.metric, "headway_queued_tokens"))
        busy = waits()
        assert server.metric("headway_queued_tokens"), "the other work ended before the stream did"
        for other in others:
            other.result()
    values = {HEADWAY: statistics.mean(busy), "on an idle server": statistics.mean(alone)}
    return Row("a stream's frame beside a labelling job and short clips", values, notes={"each": busy})


def _start(bench: Bench, ready: float, golden_ms: float) -> Row:
    """No server can do without its libraries, its weights, and one pass over the golden clip."""
    began = time.perf_counter()
    read = "import os, sys, torch, fastapi, uvicorn; [len(open(x, 'rb').read()) for x in sys.argv[1:]]; os._exit(0)"
    subprocess.run([sys.executable, "-c", read, *bench.checkpoint.glob("*.safetensors")], check=True)
    floor = time.perf_counter() - began + golden_ms / 1000
    values = {HEADWAY: ready, "imports, reading the weights and the golden clip": floor}
    return Row("process start to ready", values, "s")


def rows(bench: Bench) -> Iterator[Row]:
    with driven(bench) as driver:
        alone = bench.milliseconds(Workload(CLIENTS, 10, SMALL).fresh, driver.score, long=True)
        golden = bench.milliseconds(default_case, lambda case: driver.loop.run(driver.served.uncached(case)))
    with served(bench) as (server, ready), Client(server.url) as client:
        yield _one_array(bench, server)
        values = {HEADWAY: _many_videos(bench, server, 8 if bench.gpu else 1), "the forward alone": alone / CLIENTS}
        yield Row(f"{CLIENTS} HTTP clients posting videos, for each video", values)
        yield _mix(bench, server, client)
        yield _start(bench, ready, golden)
