"""headway score."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headway.cli._options import Command, model_option, server_options, settings_options, threshold_option
from headway.cli._rollouts import VIDEO_SUFFIXES, Rollout, find_rollouts
from headway.config.settings import EngineSettings
from headway.errors import ConfigError
from headway.schema import ProgressOptions, parse

if TYPE_CHECKING:
    from headway.cli._verdicts import Evaluation, Signal

SAMPLING = ("fps", "start", "end", "mode", "context", "rounding", "max_frames", "max_pixels")
STDOUT, INTERRUPTED, MAX_PLOTTED = Path("-"), 130, 500
output = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)


class _Score(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--json` takes the next word only if that is a .json file, so that it never takes a video."""
        words = [
            "--json=-" if word == "--json" and after != "-" and not after.lower().endswith(".json") else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


def _sampling_options(command: Command) -> Command:
    for name in reversed(SAMPLING):
        field = ProgressOptions.model_fields[name]
        default = "" if field.default is None else f" Default: {field.default}."
        click.option(f"--{name.replace('_', '-')}", metavar="VALUE", help=f"{field.description}{default}")(command)
    return command


def _check_inputs(rollouts: list[Rollout]) -> None:
    """Find now what would otherwise show only once a model has loaded, or not at all."""
    if not any(os.path.exists(rollout.video) for rollout in rollouts):
        others = f", nor any of the other {len(rollouts) - 1:,} rollouts" if len(rollouts) > 1 else ""
        raise ConfigError(
            f"Cannot find {str(rollouts[0].video)!r}{others}. A manifest's paths are relative to its own folder."
        )
    counts = Counter((os.path.realpath(each.video), each.task, each.goal) for each in rollouts)
    if repeats := len(rollouts) - len(counts):
        (video, _, _), _ = counts.most_common(1)[0]
        click.echo(f"Warning: {video!r} is listed more than once. Repeats ({repeats:,}) count in the rate.", err=True)


def _check_outputs(outputs: list[Path], paths: tuple[Path, ...], rollouts: list[Rollout]) -> None:
    """Find now what would lose the scores, or an input, at the end."""
    taken = {path.resolve() for path in {*paths, *(path for r in rollouts for path in (r.video, r.goal) if path)}}
    for path in outputs:
        if path.resolve() in taken or path.suffix.lower() in VIDEO_SUFFIXES:
            raise ConfigError(
                f"Writing to {path} would replace a video, an input or another output. Choose a new name."
            )
        if not path.parent.is_dir():
            raise ConfigError(f"Cannot write {path}: there is no folder {path.parent}.")
        taken.add(path.resolve())


def _check_plot(path: Path, count: int) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise ConfigError(f"--plot writes .png, .jpg, .svg or .pdf, and {path} is none of those.")
    if count > MAX_PLOTTED:
        raise ConfigError(
            f"--plot draws up to {MAX_PLOTTED} rollouts, and there are {count:,}. --json has every curve."
        )
    if missing := [name for name in ("matplotlib", "av") if not find_spec(name)]:
        raise ConfigError(f"--plot needs {' and '.join(missing)}. Install Headway with its [plot] extra.")


def _write(text: str, path: Path) -> None:
    with click.open_file(path, "wb") as file:
        file.write(text.encode(errors="replace"))


def _deliver(
    evaluation: "Evaluation", settings: EngineSettings, json: Path | None, csv: Path | None, plot: Path | None
) -> list[str]:
    """Save and show the result. Returns what could not be saved, which does not stop the rest."""
    from headway.cli._report import as_csv, as_json, show_table

    def draw(path: Path) -> None:
        from headway.cli._plot import save_plot

        save_plot(evaluation, path, settings)

    savers: list[tuple[Path | None, Callable[[Path], None]]] = [
        (json, lambda path: _write(as_json(evaluation), path)),
        (csv, lambda path: _write(as_csv(evaluation), path)),
        (plot, draw),
    ]
    faults = []
    for path, save in savers:
        try:
            if path:
                save(path)
        except OSError as error:
            faults.append(f"Cannot write {path}: {error.strerror}.")
    if STDOUT not in (json, csv):
        show_table(evaluation)
    return faults


@click.command(cls=_Score)
@click.argument("paths", metavar="VIDEO...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--task", help="The instruction, for rollouts that have none in a manifest.")
@click.option(
    "--goal", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The goal image, for the goal family."
)
@model_option
@server_options(timeout=600)
@threshold_option
@click.option(
    "--judge-by",
    type=click.Choice(["success", "progress"]),
    help="Whose final value must reach it. Default: success, where the model has that.",
)
@click.option("--json", type=output, metavar="[FILE.json]", help="Save everything as JSON. With no file, print it.")
@click.option("--csv", type=output, help="Save a row for each rollout. With -, print them.")
@click.option("--plot", type=output, help="Save the curves under thumbnails, as .png, .jpg, .svg or .pdf.")
@_sampling_options
@click.option("--jobs", type=click.IntRange(1, 256), default=4, help="Rollouts in flight at once. Default: 4.")
@settings_options(EngineSettings, "config", "cache_dir", "memory")
def score(
    settings: EngineSettings,
    paths: tuple[Path, ...],
    task: str | None,
    goal: Path | None,
    model: str | None,
    url: str | None,
    api_key: str | None,
    success_threshold: float,
    judge_by: "Signal | None",
    json: Path | None,
    csv: Path | None,
    plot: Path | None,
    jobs: int,
    timeout: int,
    **sampling: str | None,
) -> None:
    """Score rollouts, and report their success rate.

    Each VIDEO is a video or .npy file, a folder of videos, or a CSV manifest with the columns video and task.
    The exit code is 0 only if every rollout was scored, whatever its verdict.
    """
    given = {name: value for name, value in sampling.items() if value is not None}
    options: dict[str, Any] = parse(ProgressOptions, given).model_dump(exclude_unset=True)
    rollouts = find_rollouts(paths, task, goal)
    _check_outputs([path for path in (json, csv, plot) if path], paths, rollouts)
    _check_inputs(rollouts)
    if plot:
        _check_plot(plot, len(rollouts))

    from rich import progress
    from rich.console import Console

    from headway.cli._report import printable
    from headway.cli._verdicts import NOT_REACHED, Evaluation
    from headway.client.scorer import open_scorer

    evaluation, console, status = None, Console(stderr=True), 0

    async def run() -> None:
        nonlocal evaluation
        async with open_scorer(url, model, settings, api_key, timeout) as scorer:
            evaluation = Evaluation(rollouts, scorer.model, options, judge_by, success_threshold)
            columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
            with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
                line = bar.add_task("Scoring", total=len(rollouts))
                await evaluation.run(scorer, jobs, lambda: bar.advance(line))

    try:
        asyncio.run(run())
    except KeyboardInterrupt:
        status = INTERRUPTED
    if not evaluation:
        raise SystemExit(status)
    faults = _deliver(evaluation, settings, json, csv, plot)
    if failed := [outcome for outcome in evaluation.outcomes if outcome.error]:
        faults.append(f"{len(failed)} of {len(rollouts)} could not be scored, and count for nothing in the rate.")
        faults += (f"  {outcome.name}: {outcome.error}" for outcome in failed if outcome.error is not NOT_REACHED)
    for fault in faults:
        click.echo(printable(fault), err=True)
    raise SystemExit(status or int(bool(faults)))
