"""One model to score with, on a server or in this process, for the commands that offer both."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from headway.client.api import TIMEOUT, AsyncClient
from headway.client.replies import Progress
from headway.client.uploads import opened
from headway.config.settings import EngineSettings
from headway.errors import ModelChanged
from headway.media.frames import Pixels
from headway.schema import ModelInfo, ProgressOptions, parse, weights_of


@dataclass(frozen=True)
class Scorer:
    model: ModelInfo
    _progress: Callable[..., Awaitable[Progress]]

    async def progress(
        self, source: Path | BinaryIO | Pixels, task: str | None, goal: Path | Pixels | None = None, **options: Any
    ) -> Progress:
        """As `AsyncClient.progress`, but always from the same weights. Run a few at once to keep the device busy."""
        reply = await self._progress(source, task, goal=goal, model=self.model.name, **options)
        if (now := weights_of(reply)) != (before := weights_of(self.model)):
            raise ModelChanged(
                f"Model '{self.model.name}' changed from {before} to {now} during the run, so its values would not "
                "compare. Serve the first again, or start over."
            )
        return reply


@asynccontextmanager
async def open_scorer(
    url: str | None,
    model: str | None,
    settings: EngineSettings,
    api_key: str | None = None,
    timeout: float = TIMEOUT,  # noqa: ASYNC109
) -> AsyncIterator[Scorer]:
    """`model`, or the default, once it is ready: at `url`, or with none in this process, which then needs torch."""
    if url:
        async with AsyncClient(url, api_key, timeout=timeout) as client:
            await client.models()  # A wrong address fails here, in seconds.
            yield Scorer(await client.wait_ready(timeout, model=model), client.progress)
        return

    from headway.engine import local

    turn = asyncio.Lock()
    async with local.one_model(model, settings) as engine:

        async def progress(source: Path | Pixels, task: str | None, goal: Any, **options: Any) -> Progress:
            with ExitStack() as stack:
                rollout, target = (
                    each if each is None or isinstance(each, np.ndarray) else opened(each, stack)
                    for each in (source, goal)
                )
                assert rollout is not None
                checked = parse(ProgressOptions, dict(options, task=task))
                reply = await local.progress(engine, turn, rollout, checked, target)
            return Progress.model_validate(dict(reply))

        yield Scorer(engine.listing().models[0], progress)
