"""The labeller on Ray Data, which spreads the episodes and gives a dead worker's to another."""

import asyncio
import logging
import os
import pickle
import secrets
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any
from unittest.mock import patch

from headway.config.models import own_file
from headway.config.settings import EngineSettings
from headway.datasets.episodes import Broken, Episode, Labels
from headway.datasets.labeller import Event, Labeller, Recipe, open_labeller
from headway.datasets.location import Location
from headway.datasets.pacing import Backend
from headway.errors import ConfigError, HeadwayError, Unavailable

LOCAL = "local"
RETRIES = 3
"""Of an episode. By default Ray would retry one that kills its worker for ever."""
TASK_STEPS = 256
"""About a second of a GPU. Ray takes up to a tenth of that to hand a worker its next task."""


class _Worker:
    """One engine, on an event loop of its own so that Ray's threads can share it. Rows hold pickles."""

    def __init__(self, backend: Backend, location: Location, recipe: Recipe) -> None:
        settings = EngineSettings(**backend.settings.model_dump(exclude_unset=True))  # With this node's defaults.
        self._location, self._recipe, self._jobs = location, recipe, asyncio.Semaphore(backend.jobs)
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        opening = self._stack.enter_async_context(open_labeller(replace(backend, settings=settings), recipe))
        self._labeller = asyncio.run_coroutine_threadsafe(opening, self._loop)

    async def _label(self, labeller: Labeller, root: Path, episodes: list[Episode]) -> list[Labels | Broken]:
        async def one(episode: Episode) -> Labels | Broken:
            async with self._jobs:
                return await labeller.label(root, episode)

        return await asyncio.gather(*map(one, episodes))

    def _events(self, episodes: list[Episode]) -> list[Event]:
        labeller = self._labeller.result()
        self._recipe.check(labeller.scorer.model)
        root = self._location.fetch(episode.file for episode in episodes)
        if not root.is_dir():
            raise ConfigError(f"A worker cannot see {root}. Mount the dataset there on every node, or use its hub id.")
        results = asyncio.run_coroutine_threadsafe(self._label(labeller, root, episodes), self._loop).result()
        return [labeller.scorer.model, *results]

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            return {"events": pickle.dumps(self._events(pickle.loads(row["episodes"])))}
        except HeadwayError as error:
            return {"events": pickle.dumps([error])}


def _tasks(episodes: Sequence[Episode], recipe: Recipe, workers: int) -> list[list[Episode]]:
    """Short episodes go together, though not so many that a worker is left with none."""
    steps = [len(recipe.steps(episode.length)) for episode in episodes]
    size, tasks = max(1, min(TASK_STEPS, sum(steps) // (8 * workers))), defaultdict(list)
    for episode, before in zip(episodes, accumulate(steps, initial=0), strict=False):
        tasks[before // size].append(episode)
    return list(tasks.values())


@contextmanager
def _connected(address: str, timeout: float) -> Iterator[Any]:
    """Ray, on the cluster at `address`, or on a new one that listens on loopback and calls nobody."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, 0 means loopback. Read on import.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))  # Others may share this host.
    else:  # Left to itself, Ray tries a wrong address 20 times, for half a minute each.
        os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")
        os.environ.setdefault("RAY_py_gcs_connect_timeout_s", "5")
    import ray
    import ray.data
    from ray._private.node import Node
    from ray.data.exceptions import ExecutionTimeoutError

    try:
        # With the dashboard and usage stats off, Ray's API server still asks three clouds' metadata services where it
        # runs. Nothing here needs that process, and no setting leaves it out.
        with patch.object(Node, "start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        advice = "" if address == LOCAL else " Run this on a node of the cluster, with the head's HOST:6379 or `auto`."
        raise Unavailable(f"Cannot use Ray at {address}: {str(error).rstrip('. ')}.{advice}") from None
    try:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_no_progress_timeout_s = timeout
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # It would call a dead worker a bug in Ray.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # Nothing else limits the retries.
            yield ray
    except ExecutionTimeoutError:
        raise Unavailable(
            f"No episode has ended on Ray for {timeout:g} s. Check that the cluster has its nodes and that no other "
            "job holds their GPUs, or raise --timeout."
        ) from None
    except ray.exceptions.RayActorError as error:
        raise Unavailable(
            f"A Ray worker died {RETRIES + 1} times on one episode. If it ran out of memory, try --jobs 1 or fewer "
            f"--workers. Ray says: {error}"
        ) from None
    except ray.exceptions.RayError as error:
        raise Unavailable(f"The Ray job failed: {error}") from None
    finally:
        ray.shutdown()


def label_on_ray(
    address: str,
    workers: int | None,
    backend: Backend,
    location: Location,
    recipe: Recipe,
    episodes: Sequence[Episode],
    take: Callable[[Event], None],
) -> None:
    """As `label_here`, with an engine on each GPU of the cluster, or where it has none on `workers` cores."""
    config = own_file(backend.settings.config)
    paths = {"config": config and config.absolute()}
    if "cache_dir" in backend.settings.model_fields_set:
        paths["cache_dir"] = backend.settings.cache_dir.absolute()
    backend = replace(backend, settings=backend.settings.model_copy(update=paths))
    # Ray prints its notices, which would spoil --json.
    with redirect_stdout(sys.stderr), _connected(address, backend.timeout) as ray:
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        room = gpus or int(resources.get("CPU", 0))
        if (workers := workers or gpus or 1) > room:
            raise ConfigError(f"{workers} workers need a {'GPU' if gpus else 'core'} each, and the cluster has {room}.")
        # The first row only asks which weights there are, so that the wrong ones are refused before any work.
        tasks = _tasks(episodes, recipe, workers)
        rows = [{"episodes": pickle.dumps(task)} for task in ([], *tasks)]
        pool = ray.data.ActorPoolStrategy(
            size=min(workers, len(tasks) or 1),
            max_tasks_in_flight_per_actor=backend.jobs,
            max_concurrent_calls_per_actor=backend.jobs,
            enable_true_multi_threading=True,
        )
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            _Worker,
            fn_constructor_args=(backend, location, recipe),
            compute=pool,
            num_cpus=0 if gpus else 1,
            num_gpus=1 if gpus else 0,
            max_task_retries=RETRIES,
        )
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for event in (event for events in batch["events"].to_pylist() for event in pickle.loads(events)):
                if isinstance(event, HeadwayError):
                    raise event
                take(event)
