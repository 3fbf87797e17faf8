"""headway golden record|check."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headway.cli._flags import json_option
from headway.cli._options import settings_options
from headway.config.settings import EngineSettings
from headway.errors import ConfigError

if TYPE_CHECKING:
    from headway.config.models import ModelSpec

engine_options = settings_options(EngineSettings, "config", "cache_dir", "memory")
model_option = click.option("--model", "names", multiple=True, help="Only this model. Can be repeated.")
existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


def _chosen(settings: EngineSettings, names: Sequence[str]) -> dict[str, "ModelSpec"]:
    from headway.config.models import read_models

    specs = read_models(settings.config)
    if unknown := [name for name in names if name not in specs]:
        raise ConfigError(f"There is no model '{unknown[0]}'. Choose from {', '.join(specs)}.")
    return {name: spec for name, spec in specs.items() if name in names or not names}


def _finish(reports: Mapping[str, Mapping[str, Any]], as_json: bool) -> None:
    lines = (f"{name}: {report['detail']}" for name, report in reports.items())
    click.echo(json.dumps({"models": reports}, indent=2) if as_json else "\n".join(lines))
    if not all(report["ok"] for report in reports.values()):
        raise SystemExit(1)


@click.group()
def golden() -> None:
    """Record or check the series that each model must reproduce."""


@golden.command()
@click.option(
    "--video", type=existing_file, help="Your own clip, in place of the shipped one. It is stored in the file."
)
@click.option("--task", help="The clip's task.")
@click.option("--goal", type=existing_file, help="For the goal family. Default: the clip's last frame.")
@model_option
@json_option
@engine_options
def record(
    settings: EngineSettings,
    video: Path | None,
    task: str | None,
    goal: Path | None,
    names: Sequence[str],
    as_json: bool,
) -> None:
    """Write each model's `golden` file, once the model agrees with the reference path."""
    from headway.engine.recording import record_all

    _finish(asyncio.run(record_all(_chosen(settings, names), settings, video, task, goal)), as_json)


@golden.command()
@model_option
@json_option
@engine_options
def check(settings: EngineSettings, names: Sequence[str], as_json: bool) -> None:
    """Load each model and run the check that it must pass to be served."""
    from headway.engine.service import Engine

    async def run() -> dict[str, dict[str, Any]]:
        async with Engine(_chosen(settings, names), settings) as engine:
            await engine.settled()
            reports = {}
            for name, health in engine.health().models.items():
                reports[name] = {"ok": health.state == "ready", **health.model_dump()}
                if (verdict := health.golden) and not health.detail:
                    reports[name]["detail"] = (
                        f"passed the {verdict.kind} check: error {verdict.error:.2g}, tolerance {verdict.tolerance:g}"
                    )
            return reports

    _finish(asyncio.run(run()), as_json)
