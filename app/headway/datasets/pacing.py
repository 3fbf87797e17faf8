"""Scorers that keep the device busy with episodes: the next is decoded while this one is scored."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from headway.client.replies import Progress
from headway.client.scorer import Scorer, open_scorer
from headway.config.settings import EngineSettings


@dataclass(frozen=True)
class Backend:
    """Where the model runs: at `url`, or with none in this process."""

    settings: EngineSettings
    model: str | None = None
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 3600
    jobs: int = 2
    """Episodes in flight."""


def _staggered(scorer: Scorer, jobs: int) -> Scorer:
    """Episodes that were sent together would end together, and then all be decoded while the device idled.

    So each is sent once the one before should have been decoded, going by the last reply. Where decoding is
    most of the work, they are only spread evenly, so that several are decoded at once.
    """
    door = asyncio.Lock()
    lead: float | None = None  # Seconds to wait for each frame of the one before.

    async def progress(clip: BinaryIO, task: str | None, model: str, **fields: Any) -> Progress:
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
        whole, on_device = time.monotonic() - began, (reply.timings.queue_ms + reply.timings.forward_ms) / 1000
        lead = max(0, min(whole - on_device, whole / jobs)) / frames
        return reply

    return Scorer(scorer.model, progress)


@asynccontextmanager
async def open_backend(backend: Backend) -> AsyncIterator[Scorer]:
    settings = backend.settings.model_copy(update={"max_scored_frames": sys.maxsize})
    async with open_scorer(backend.url, backend.model, settings, backend.api_key, backend.timeout) as scorer:
        yield _staggered(scorer, backend.jobs) if backend.url else scorer
