"""One request, one answer: whatever else the engine is doing, and whatever its caches hold."""

import asyncio
import random

import numpy as np
import pytest

from headway.config.models import ModelSpec
from headway.config.settings import EngineSettings
from headway.engine import memory
from headway.engine.service import Engine
from headway.engine.stream import Stream
from headway.schema import ProgressOptions, StreamOptions
from tests.support.clips import noise

TASKS = ["push the block", "open the drawer", "wipe the table and then " * 20]
EPISODES = [noise(6, 64, 64), noise(7, 32, 160, seed=1), noise(5, 96, 128, seed=2), noise(3, 128, 192, seed=3)]


def draw(rng):
    """Few tasks and episodes, so that requests share prefixes and frames."""
    episode = rng.choice(EPISODES)
    order = sorted(rng.choices(range(len(episode)), k=4)) if rng.random() < 0.3 else range(rng.randint(1, len(episode)))
    options = {
        "model": rng.choice(["tiny", "odd"]),
        "task": rng.choice(TASKS),
        "mode": rng.choice(["sequence", "prefix"]),
    }
    return episode[list(order)], options | {"context": rng.randint(2, 5), "rounding": rng.choice(["down", "nearest"])}


async def whole(engine, frames, fields, salt=b""):
    options = ProgressOptions(**fields)
    session = await engine.session(options)
    session.ticket.salt = salt
    reply = await session.progress(engine.array(frames, options), options)
    return [reply.progress, reply.success]


async def streamed(engine, frames, fields):
    options = StreamOptions(**fields)
    stream = Stream(await engine.session(options), options, 100, 10**9)
    scores = [await stream.push(frame) for frame in frames]
    return [[score.progress for score in scores], [score.success for score in scores]]


async def scenario(specs, cache, seed, tolerance, monkeypatch):
    rng = random.Random(seed)
    requests = [draw(rng) for _ in range(40)]
    async with Engine(specs, EngineSettings(cache_dir=cache)) as engine:
        await engine.settled()
        alone = [await whole(engine, *request, salt=rng.randbytes(8)) for request in requests]

    async def client(engine, request, delay, way, patience):
        await asyncio.sleep(delay)
        try:
            return await asyncio.wait_for(way(engine, *request), patience)
        except TimeoutError:
            return None

    step = rng.choice([64, 128, 320])
    tight = memory.Capacity(memory.ladder(64, step), rng.randint(500, 900), rng.choice([step, 400]))
    monkeypatch.setattr(memory, "divide", lambda models, *_: [tight] * len(models))
    async with Engine(specs, EngineSettings(cache_dir=cache)) as engine:
        await engine.settled()
        habits = [
            (rng.random() / 5, rng.choice([whole, streamed]), rng.random() / 20 if rng.random() < 0.25 else None)
            for _ in requests
        ]
        mixed = await asyncio.gather(
            *(client(engine, request, *habit) for request, habit in zip(requests, habits, strict=True))
        )
        again = [await whole(engine, *request) for request in requests[:10]]
        schedulers = [served.lane.scheduler for served in engine.models.values()]
    for found, wanted in zip(mixed + again, alone + alone[:10], strict=True):
        if found is not None:
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)
    assert 0 < mixed.count(None) < len(mixed) // 2
    for scheduler in schedulers:
        assert scheduler.counters.tokens_reused > 0
        assert scheduler.counters.tokens_computed > scheduler.capacity.slots, "nothing was evicted"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(3))
def test_any_mix_gives_the_answers_of_requests_run_alone(generated, tmp_path_factory, device, seed, monkeypatch):
    specs = {name: ModelSpec(family="robometer", source=generated(name), device=device) for name in ("tiny", "odd")}
    cache = tmp_path_factory.getbasetemp() / "one-answer"
    asyncio.run(scenario(specs, cache, seed, 1e-5 if device == "cpu" else 0, monkeypatch))
