"""Labels one episode. The same code runs in this process, against a server, and on a Ray worker."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from headway.client.scorer import Scorer
from headway.datasets.clips import Cutter
from headway.datasets.episodes import Broken, Episode, Labels, Series
from headway.datasets.lerobot import Camera
from headway.datasets.pacing import Backend, open_backend
from headway.errors import ConfigError, DatasetError, MediaError, RequestError, ScoringError, Unavailable
from headway.media.frames import Pixels
from headway.media.sampling import fps_indices, thin
from headway.schema import ModelInfo, ProgressOptions

Event = ModelInfo | Labels | Broken
"""A model is announced before the episodes that it scores."""


@dataclass(frozen=True)
class Recipe:
    """All that decides an episode's values, other than its frames, its task and the weights."""

    camera: Camera
    options: ProgressOptions
    goal: Pixels | None = None

    def steps(self, length: int) -> list[int]:
        """The frames that are scored."""
        return thin(fps_indices(length, self.camera.fps, self.options.fps or 0), self.options.frame_cap)

    def fields(self) -> dict[str, Any]:
        """The fields of `POST /progress` that have an effect."""
        own = {"context", "rounding"} if self.options.mode == "prefix" else {"max_frames"}
        return self.options.model_dump(include={"mode", "max_pixels", *own})

    def described(self) -> dict[str, Any]:
        fps = min(self.options.fps or self.camera.fps, self.camera.fps)
        goal = None if self.goal is None else f"sha256:{hashlib.sha256(self.goal.tobytes()).hexdigest()[:16]}"
        return {"camera": self.camera.key, "dataset_fps": self.camera.fps, "fps": fps, **self.fields(), "goal": goal}

    def check(self, model: ModelInfo) -> None:
        if "goal" in model.needs and self.goal is None:
            raise ConfigError(
                f"Model '{model.name}' measures progress toward a goal image, and does not read the task. Give "
                "--goal: one image of the finished task, from the same camera, for all the episodes."
            )
        if "goal" not in model.needs and self.goal is not None:
            raise ConfigError(f"Model '{model.name}' does not read a goal image. Leave out --goal.")


@dataclass(frozen=True)
class Labeller:
    scorer: Scorer
    recipe: Recipe
    cutter: Cutter
    thread: ThreadPoolExecutor
    """The cutter's one thread, which takes episodes in the order of their file."""

    async def label(self, root: Path, episode: Episode) -> Labels | Broken:
        """A fault that is not this episode's own, and so would meet the rest as well, is raised."""
        try:
            with tempfile.TemporaryFile() as clip:
                return await self._label(root, episode, clip)
        except MediaError as error:
            return Broken(episode.index, f"{episode.file}: {error.detail}")
        except (DatasetError, ScoringError) as error:
            return Broken(episode.index, error.detail)
        except Unavailable as error:
            if not error.is_requests_own:
                raise
            return Broken(episode.index, error.detail)
        except RequestError as error:
            if error.status in (401, 403, 404):
                raise
            return Broken(episode.index, error.detail)

    async def _label(self, root: Path, episode: Episode, clip: BinaryIO) -> Labels:
        model, recipe = self.scorer.model, self.recipe
        if "task" in model.needs and not episode.task.strip():
            raise DatasetError("Its task is missing or blank. Give its first frame's task_index a text in meta/tasks.")
        steps = recipe.steps(episode.length)
        cutting = asyncio.wrap_future(self.thread.submit(self.cutter.cut, root, episode, steps, clip))
        try:
            cut = await asyncio.shield(cutting)
        except asyncio.CancelledError:
            await asyncio.wait([cutting])  # The clip must stay open until then.
            raise
        fields = recipe.fields() | {"frame_indices": cut.places}
        reply = await self.scorer.progress(clip, episode.task, recipe.goal, **fields)
        if reply.source_frames != cut.frames:
            raise DatasetError(f"Only {reply.source_frames} of {cut.frames} frames decode in {episode.file}.")

        def filled(values: Any) -> Series:
            return np.interp(np.arange(episode.length), steps, values).astype(np.float32)

        progress, success = filled(reply.progress), None if reply.success is None else filled(reply.success)
        return Labels(episode, progress, success, len(steps), cut.digest, cut.thumbnails, reply.summary.final_progress)


@asynccontextmanager
async def open_labeller(backend: Backend, recipe: Recipe) -> AsyncIterator[Labeller]:
    async with open_backend(backend) as scorer:
        with closing(Cutter(recipe.camera, backend.settings)) as cutter, ThreadPoolExecutor(1) as thread:
            yield Labeller(scorer, recipe, cutter, thread)


async def label_here(
    backend: Backend, root: Path, recipe: Recipe, episodes: Iterable[Episode], take: Callable[[Event], None]
) -> None:
    """Label a few episodes at a time, and hand over each as it ends."""
    waiting = iter(episodes)
    async with open_labeller(backend, recipe) as labeller:
        take(labeller.scorer.model)

        async def work() -> None:
            for episode in waiting:
                take(await labeller.label(root, episode))

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(backend.jobs):
                    group.create_task(work())
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
