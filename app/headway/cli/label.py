"""headway label."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headway.cli._flags import json_option, spans
from headway.cli._options import model_option, server_options, settings_options, threshold_option
from headway.config.settings import EngineSettings
from headway.errors import ConfigError, HeadwayError, MediaError
from headway.schema import ProgressOptions, parse

if TYPE_CHECKING:
    from headway.datasets.job import Job, Result
    from headway.datasets.labeller import Event
    from headway.media.frames import Pixels

INTERRUPTED, FORMAT_VERSION, LISTED = 130, 1, 20
RESUMES = "The episodes that are done are kept, and the same command resumes (without --restart)."


def _goal(path: Path, settings: EngineSettings) -> "Pixels":
    from headway.media.stills import read_still

    try:
        with path.open("rb") as file:
            return read_still(file, "rgb", settings)
    except MediaError as error:
        raise ConfigError(f"--goal {path}: {error.detail}") from None


@contextmanager
def _stoppable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"Stopped. {RESUMES}", err=True)
        raise SystemExit(INTERRUPTED) from None


@contextmanager
def _watched(job: "Job", total: int) -> Iterator[Callable[["Event"], None]]:
    """`job.take`, showing progress and the time left: as a bar on a terminal, and otherwise in a line a second."""
    from rich import progress
    from rich.console import Console

    from headway.cli._report import printable
    from headway.datasets.episodes import Broken
    from headway.schema import ModelInfo

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    waiting = {episode.index: episode.length for episode in job.waiting}
    frames, scored, lost, began, said = sum(waiting.values()), 0, 0, 0.0, 0.0
    if len(waiting) < total:
        console.print(f"Resuming: {total - len(waiting)} of {total} episodes are done.")
    columns = progress.SpinnerColumn(), progress.BarColumn(), progress.TaskProgressColumn(), "{task.description}"
    bar = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    line = bar.add_task(f"{total - len(waiting)}/{total} episodes", total=frames)

    def announce(broken: Broken) -> None:
        console.print(printable(f"Episode {broken.episode} is broken. {broken.reason}"))

    for broken in job.broken:
        announce(broken)
    with ExitStack() as stack:

        def take(event: "Event") -> None:
            nonlocal scored, lost, began, said
            job.take(event)
            if isinstance(event, ModelInfo):
                if not began and console.is_terminal:  # Until now, the model was logging as it loaded.
                    stack.enter_context(bar)
                began = began or time.monotonic()
                return
            if isinstance(event, Broken):
                lost += waiting.pop(event.episode)
                announce(event)
            else:
                scored += waiting.pop(event.episode.index)
            status = f"{total - len(waiting)}/{total} episodes"
            if rate := scored / (time.monotonic() - began):
                status += f", {rate:.1f} frames/s, {timedelta(seconds=round((frames - scored - lost) / rate))} left"
            bar.update(line, completed=scored + lost, description=status)
            if not console.is_terminal and (time.monotonic() > said + 1 or not waiting):
                said = time.monotonic()
                console.print(status)

        try:
            yield take
        except HeadwayError as error:
            raise type(error)(f"{error.detail} {RESUMES}" if scored else error.detail, error.code) from None


def _as_json(result: "Result") -> str:
    report = {
        "format_version": FORMAT_VERSION,
        **result.metadata,
        "output": result.table and str(result.table),
        "report": str(result.report),
        "trainer_flags": result.trainer_flags,
        "ranking": [each._asdict() for each in result.reviews],
        "broken": [each._asdict() for each in result.broken],
    }
    return json.dumps(report, indent=2)


def _summary(result: "Result") -> Iterator[str]:
    if result.table:
        note = ", with interpolated rows" if result.metadata["interpolated"] else ""
        yield f"Labels: {result.table} ({len(result.reviews)} episodes{note})"
    yield f"Report: {result.report} ({sum(bool(each.flags) for each in result.reviews)} fail, regress or stall)"
    if result.trainer_flags:
        yield "To train with RA-BC, add to lerobot-train:"
        yield f"  {' '.join(result.trainer_flags)}"


@click.command()
@click.argument("dataset")
@click.option("--camera", help="A camera's key, or its last word. Needed where there are several.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The .parquet file. The report and the resume store go beside it. Default: ./NAME_progress.parquet.",
)
@click.option("--episodes", type=spans, metavar="LIST", help="Only these, such as 0-9,12. Default: all.")
@click.option("--revision", help="For a dataset on the hub: a branch, tag or commit. Default: main.")
@click.option("--restart", is_flag=True, help="Discard what an earlier run left at --output.")
@model_option
@click.option(
    "--goal",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="For the goal family: one image for all.",
)
@click.option("--fps", metavar="VALUE", help="Score about this many frames a second, and interpolate. Default: all.")
@click.option("--mode", metavar="VALUE", default="prefix", help="`prefix` (default) or `sequence`.")
@click.option("--context", metavar="VALUE", help="In `prefix` mode, how many frames each step sees. Default: 4.")
@click.option("--rounding", metavar="VALUE", default="nearest", help="Of their indices: `nearest` (default) or `down`.")
@click.option("--max-frames", metavar="VALUE", help="In `sequence` mode, how many frames are scored. Default: 16.")
@click.option("--max-pixels", metavar="VALUE", help="Larger frames are scaled down. Default: 307200.")
@threshold_option
@server_options(timeout=3600)
@click.option(
    "--ray", is_flag=False, flag_value="local", metavar="[ADDRESS]", help="Run on this Ray cluster, or a new local one."
)
@click.option("--workers", type=click.IntRange(1), help="With --ray, how many engines. Default: one to a GPU.")
@click.option("--jobs", type=click.IntRange(1, 64), default=2, help="Episodes in flight for each engine. Default: 2.")
@json_option
@settings_options(EngineSettings, "config", "cache_dir", "memory", "max_decode_seconds")
@_stoppable()
def label(
    settings: EngineSettings,
    dataset: str,
    camera: str | None,
    output: Path | None,
    episodes: list[range] | None,
    revision: str | None,
    restart: bool,
    model: str | None,
    goal: Path | None,
    success_threshold: float,
    url: str | None,
    api_key: str | None,
    timeout: int,
    ray: str | None,
    workers: int | None,
    jobs: int,
    as_json: bool,
    **fields: str | None,
) -> None:
    """Label every frame of a LeRobot dataset with its progress, for RA-BC training and to find bad episodes.

    DATASET is a folder or a hub id. After a stop of any kind, the same command resumes. The exit code is 0 only if
    every episode was labelled.
    """
    if ray and url:
        raise click.UsageError("--ray loads the model on its workers, so it cannot go with --url or HEADWAY_URL.")
    if workers and not ray:
        raise click.UsageError("--workers needs --ray.")
    if ray and not find_spec("ray"):
        raise ConfigError("--ray needs Ray. Install Headway with its [ray] extra.")
    options = parse(ProgressOptions, {name: value for name, value in fields.items() if value is not None})

    from headway.cli._report import printable
    from headway.datasets.job import Outputs, open_job
    from headway.datasets.labeller import Recipe, label_here
    from headway.datasets.lerobot import read_dataset
    from headway.datasets.location import Location
    from headway.datasets.pacing import Backend

    location = Location.find(dataset, revision)
    found = read_dataset(location, camera, episodes or [])
    recipe = Recipe(found.camera, options, _goal(goal, settings) if goal else None)
    backend = Backend(settings, model, url, api_key, timeout, jobs)
    outputs = Outputs(output or Path(f"{location.name.rpartition('/')[2]}_progress.parquet"))
    with open_job(found, recipe, outputs, settings, restart) as job:
        with _watched(job, len(found.episodes)) as take:
            if ray:
                from headway.datasets.cluster import label_on_ray

                label_on_ray(ray, workers, backend, location, recipe, job.waiting, take)
            else:
                asyncio.run(label_here(backend, location.root, recipe, job.waiting, take))
        result = job.finish(success_threshold)
    click.echo(_as_json(result) if as_json else "\n".join(map(printable, _summary(result))))
    if result.broken:
        lines = [
            f"Incomplete: {len(result.broken)} of {len(result.broken) + len(result.reviews)} episodes have no labels, "
            f"so {outputs.table} is not written. The trainer would give their frames full weight.",
            *(f"  Episode {index}: {reason}" for index, reason in result.broken[:LISTED]),
            *([f"  The report lists all {len(result.broken)}."] if len(result.broken) > LISTED else []),
            "Repair them and run this again, or leave them out with --episodes. The rest are kept.",
        ]
        click.echo("\n".join(map(printable, lines)), err=True)
        raise SystemExit(1)
