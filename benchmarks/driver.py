"""An engine in this process, called as the server calls it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.measure import Bench
from headway.config.settings import EngineSettings
from headway.engine.scoring import Session
from headway.engine.served import Served
from headway.engine.service import Engine
from headway.media.frames import Frame
from headway.schema import Mode, ProgressOptions

Request = tuple[str, Sequence[Frame]]


@dataclass
class Driver:
    engine: Engine
    loop: asyncio.Runner

    @property
    def served(self) -> Served:
        return self.engine.served(None)

    def session(self, task: str) -> Session:
        return self.loop.run(self.engine.session(ProgressOptions(task=task)))

    def score(self, requests: Sequence[Request], mode: Mode = "sequence") -> None:
        """Score resized frames, all requests at once."""

        async def one(task: str, frames: Sequence[Frame]) -> None:
            options = ProgressOptions(task=task, mode=mode)
            await (await self.engine.session(options)).series(frames, options)

        async def together() -> None:
            await asyncio.gather(*(one(*request) for request in requests))

        self.loop.run(together())


@contextmanager
def driven(bench: Bench, memory: int | None = None, **keys: Any) -> Iterator[Driver]:
    """`keys` change the benchmark's entry in models.yaml."""
    settings = EngineSettings.model_validate({"cache_dir": bench.scratch, "golden_interval": 1e6, "memory": memory})
    engine = Engine({"bench": bench.spec(**keys)}, settings)
    with asyncio.Runner() as loop:
        loop.run(engine.__aenter__())
        try:
            loop.run(engine.settled())
            engine.served(None).require_ready()
            yield Driver(engine, loop)
        finally:
            loop.run(engine.__aexit__())
