"""The engine for a command that scores in its own process."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import BinaryIO

import numpy as np

from headway.config.models import read_models
from headway.config.settings import EngineSettings
from headway.engine.devices import present
from headway.engine.service import Engine
from headway.errors import UnknownModel
from headway.media.arrays import is_npy
from headway.media.frames import Pixels
from headway.schema import ProgressOptions, ProgressReply


@asynccontextmanager
async def one_model(name: str | None, settings: EngineSettings) -> AsyncIterator[Engine]:
    """An engine that has loaded and checked only this model of models.yaml, or else the default."""
    specs = present(read_models(settings.config))
    name = name or next(iter(specs))
    if name not in specs:
        raise UnknownModel(f"No model named {name!r} can run here. Choose from {', '.join(specs)}.")
    # The one caller bounds its own work, and there is nobody else to turn away.
    unbounded = settings.model_copy(update={"max_queued_tokens": sys.maxsize})
    async with Engine({name: specs[name]}, unbounded) as engine:
        await engine.settled()
        engine.served(name).require_ready()
        yield engine


async def progress(
    engine: Engine,
    turn: asyncio.Lock,
    source: BinaryIO | Pixels,
    options: ProgressOptions,
    goal: BinaryIO | Pixels | None,
) -> ProgressReply:
    """What `POST /progress` gives for a video, a .npy file or an array.

    In `prefix` mode a decoded rollout waits its `turn`: two that shared the device would evict each other's features.
    """
    if isinstance(source, np.ndarray):
        reader = engine.array(source, options)
    else:
        reader = engine.frames([source], options) if is_npy(source) else engine.video(source, options)
    if isinstance(goal, np.ndarray) and options.channels == "bgr":
        goal = goal[..., ::-1]
    session = await engine.session(options, goal)
    clip = await session.read(reader, options.mode)
    async with turn if options.mode == "prefix" else nullcontext():
        return await session.progress(lambda *_: asyncio.sleep(0, clip), options)
