"""The engine as every interface uses it."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import BinaryIO, Self

import numpy as np
import torch

from headway.config.models import ModelSpec
from headway.config.settings import EngineSettings
from headway.engine.devices import device_of, present
from headway.engine.scoring import Reader, Session
from headway.engine.served import Served
from headway.engine.startup import bring_up
from headway.engine.worker import Worker
from headway.errors import Overloaded, UnknownModel
from headway.media.decoders import Decoders
from headway.media.frames import Pixels
from headway.media.stills import read_array, read_frames, read_still
from headway.schema import Health, ModelList, Options, Sampling


class Engine:
    """Use it with `async with`. Models load in the background; `settled` waits for them."""

    def __init__(self, specs: Mapping[str, ModelSpec], settings: EngineSettings) -> None:
        self.settings, self._specs = settings, present(specs)
        self.decoders = Decoders(settings)
        # Not the default pool, so that large uploads cannot take the threads that live frames need.
        self._readers = ThreadPoolExecutor(16, "headway-reader")
        self.models: dict[str, Served] = {}
        self._workers: dict[torch.device, Worker] = {}
        self._checks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        for name, spec in self._specs.items():
            device = device_of(spec)
            worker = self._workers.setdefault(device, Worker(str(device), self.settings.max_step_seconds))
            self.models[name] = Served(name, spec, device, worker)
        for device, worker in self._workers.items():
            worker.start(partial(bring_up, [m for m in self.models.values() if m.device == device], self.settings))
        self._checks = [asyncio.create_task(m.watch(self.settings.golden_interval)) for m in self.models.values()]
        return self

    async def __aexit__(self, *error: object) -> None:
        for task in self._checks:
            task.cancel()
        for worker in self._workers.values():
            worker.stop()
        self._readers.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self.decoders.close)
        await asyncio.to_thread(self.join, 5)

    def join(self, seconds: float) -> bool:
        """Whether the workers have ended. One that is loading or stuck cannot be interrupted."""
        return all(worker.join(seconds) for worker in self._workers.values())

    async def settled(self) -> None:
        """Wait until each model is ready or has failed."""
        for served in self.models.values():
            await served.settled.wait()

    @property
    def fault(self) -> str | None:
        """Why the process should be replaced, if it should."""
        return next((fault for worker in self._workers.values() if (fault := worker.fault)), None)

    def health(self) -> Health:
        models = {name: served.health() for name, served in self.models.items()}
        return Health(ready=all(model.state == "ready" for model in models.values()), models=models)

    def listing(self) -> ModelList:
        return ModelList(models=[served.info(default=not at) for at, served in enumerate(self.models.values())])

    def served(self, name: str | None) -> Served:
        """A model by name, or the default, whatever its state."""
        if name is None:
            return next(iter(self.models.values()))
        if name not in self.models:
            raise UnknownModel(f"No model named {name[:80]!r} is served. Choose from {', '.join(self.models)}.")
        return self.models[name]

    def require_room(self) -> None:
        if (queued := sum(other.queued_tokens for other in self.models.values())) > self.settings.max_queued_tokens:
            raise Overloaded(
                f"{queued:,} tokens are waiting, past the limit of {self.settings.max_queued_tokens:,}. Try again."
            )

    async def session(self, options: Options, goal: BinaryIO | Pixels | None = None) -> Session:
        """Admit a request or a stream, before any costly work on it."""
        served = self.served(options.model)
        served.require_ready()
        self.require_room()
        session = Session(served, options, self.settings, has_goal=goal is not None)
        if goal is not None:
            await session.aim(goal if isinstance(goal, np.ndarray) else await self.still(goal, options))
        return session

    async def still(self, file: BinaryIO, options: Options) -> Pixels:
        return await asyncio.to_thread(read_still, file, options.channels, self.settings)

    def video(self, file: BinaryIO, sampling: Sampling) -> Reader:
        return partial(self.decoders.read_video, file, sampling)

    def frames(self, files: Sequence[BinaryIO], sampling: Sampling) -> Reader:
        return lambda sizing, most: asyncio.wrap_future(
            self._readers.submit(read_frames, files, sampling, sizing, self.settings, most)
        )

    def array(self, array: Pixels, sampling: Sampling) -> Reader:
        return lambda sizing, most: asyncio.wrap_future(
            self._readers.submit(read_array, array, sampling, sizing, self.settings, most)
        )
