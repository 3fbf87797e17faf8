"""Scorers that keep the device busy with episodes: the next is decoded while this one is scored."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from headway.client.replies import Progress
from headway.client.scorer import Scorer, open_scorer
from headway.config.settings import EngineSettings
from headway.media.frames import Pixels
from headway.schema import ProgressOptions, parse


@dataclass(frozen=True)
class Backend:
    """Where the model runs: at `url`, or with none in this process."""

    settings: EngineSettings
    model: str | None = None
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 3600


@asynccontextmanager
async def _in_turn(backend: Backend) -> AsyncIterator[Scorer]:
    """Decoded episodes wait their turn, since two that shared the device would evict each other's features."""
    from headway.engine.local import one_model

    turn = asyncio.Lock()
    async with one_model(
        backend.model, backend.settings.model_copy(update={"max_scored_frames": sys.maxsize})
    ) as engine:

        async def progress(clip: BinaryIO, task: str | None, goal: Pixels | None, **fields: Any) -> Progress:
            options = parse(ProgressOptions, dict(fields, task=task))
            session = await engine.session(options, goal)
            decoded = await engine.video(clip, options)(session.sizing)
            async with turn:
                return Progress.model_validate(
                    dict(await session.progress(lambda _: asyncio.sleep(0, decoded), options))
                )

        yield Scorer(engine.listing().models[0], progress)


@asynccontextmanager
async def _staggered(backend: Backend) -> AsyncIterator[Scorer]:
    """Episodes that were sent together would end together, and then all be decoded while the device idled.

    So each is sent once the one before should have been decoded, going by the last reply.
    """
    door = asyncio.Lock()
    lead: float | None = None  # Seconds to upload and decode a frame.
    async with open_scorer(backend.url, backend.model, backend.settings, backend.api_key, backend.timeout) as scorer:

        async def progress(clip: Any, task: str | None, model: str, **fields: Any) -> Progress:
            nonlocal lead
            frames = len(fields["frame_indices"])
            async with door:
                began, request = time.monotonic(), asyncio.ensure_future(scorer.progress(clip, task, **fields))
                try:
                    await asyncio.wait([request], timeout=None if lead is None else lead * frames)
                except asyncio.CancelledError:
                    request.cancel()
                    raise
            reply = await request
            lead = (
                max(0, time.monotonic() - began - (reply.timings.queue_ms + reply.timings.forward_ms) / 1000) / frames
            )
            return reply

        yield Scorer(scorer.model, progress)


def open_backend(backend: Backend) -> AbstractAsyncContextManager[Scorer]:
    return _staggered(backend) if backend.url else _in_turn(backend)
