"""Each way of reaching a server, on inputs that nothing was tuned to, against its floor: decoding and the forward."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import decoding, inputs
from benchmarks.forward import SMALL
from benchmarks.launch import Running
from benchmarks.measure import HEADWAY, Bench, Row
from benchmarks.serving import served
from benchmarks.synthetic.video import rollout
from headway import Client
from headway.schema import ProgressOptions

FLOOR = "decode and forward alone"
LONG_TASK = "then wipe the table and " * 100
VIDEOS = {
    "a short clip of 226x302": (32, (226, 302), 10),
    "ten minutes of 240x320": (18_000, (240, 320), 30),
    "five seconds of 4K": (150, (2160, 3840), 30),
}


def _forward_ms(server: Running) -> float:
    """Of all requests so far."""
    return 1000 * server.metric("headway_stage_seconds_sum", stage="forward")


def _timed(name: str, server: Running, work: Callable[[], object], decode_ms: float = 0, count: int = 1) -> Row:
    """`work` must send frames that the server has not seen, and one request at a time."""
    forward, began = _forward_ms(server), time.perf_counter()
    work()
    whole = 1000 * (time.perf_counter() - began)
    return Row(name, {HEADWAY: whole / count, FLOOR: (decode_ms + _forward_ms(server) - forward) / count})


def _authors(server: Running, arrays: list[bytes]) -> None:
    for array in arrays:
        trajectory = {"frames": {"__numpy_file__": "frames"}, "task": inputs.task()}
        fields = {"sample_0": json.dumps({"sample_type": "progress", "trajectory": trajectory})}
        server.http.post("/evaluate_batch_npy", files={"frames": ("frames.npy", array)}, data=fields).raise_for_status()


def _each(call: Callable[[Any], object], items: Any) -> Callable[[], object]:
    return lambda: [call(item) for item in items]


def rows(bench: Bench) -> Iterator[Row]:
    bench = bench.quick()
    with served(bench) as (server, _), Client(server.url) as client:
        client.progress(rollout(bench.scratch / "warm.mp4"), inputs.task())
        for name, (count, size, fps) in VIDEOS.items():
            path = rollout(bench.scratch / "video.mp4", count, size, fps)
            decode = bench.milliseconds(partial(Path, path), partial(decoding.sample, ProgressOptions()), long=True)
            yield _timed(f"client, {name}", server, partial(client.progress, path, inputs.task()), decode)
        arrays = inputs.pixels(30, (131, 173)).reshape(3, 10, 131, 173, 3)
        work = _each(lambda array: client.progress(array, inputs.task() + LONG_TASK), arrays)
        yield _timed("client, 10 frames of 131x173 and a 2,400-character task", server, work, count=3)
        work = _each(lambda array: client.progress(array, "push"), inputs.pixels(100, (64, 64))[:, None])
        yield _timed("client, each of 100 one-frame clips", server, work, count=100)
        bodies = [inputs.npy(inputs.pixels(10, SMALL)) for _ in range(3)]
        yield _timed("the authors' protocol, 10 frames of 256x256", server, partial(_authors, server, bodies), count=3)
        pair = inputs.pixels(16, SMALL).reshape(2, 8, *SMALL, 3)
        yield _timed("preference, 8 and 8 frames", server, partial(client.preference, pair[0], pair[1], inputs.task()))
        with client.stream(inputs.task()) as stream:
            work = _each(stream.push, inputs.pixels(30, (224, 224)))
            yield _timed("stream, each of 30 frames of 224x224", server, work, count=30)
