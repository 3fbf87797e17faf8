"""Records golden files."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from headway.config.models import ModelSpec
from headway.config.settings import EngineSettings, MediaLimits
from headway.engine.devices import present
from headway.engine.golden import Case, Golden, StoredClip, default_case
from headway.engine.service import Engine
from headway.errors import ConfigError, HeadwayError
from headway.media.decoders import Decoders
from headway.media.resize import resize
from headway.media.stills import read_still
from headway.models.family import Family
from headway.schema import Sampling

log = logging.getLogger(__name__)
MAX_FRAMES = 8
"""The check repeats for as long as the model serves, so its clip is kept short."""


async def own_case(
    family: Family, limits: MediaLimits, video: Path | None, task: str | None, goal: Path | None = None
) -> Case:
    """The shipped case, with whatever the user has given in its place."""
    case, sampling = default_case(), Sampling(max_frames=MAX_FRAMES)
    sizing = family.sizing(case.settings.max_pixels)
    changes: dict[str, Any] = {"task": task or ("" if video else case.task)}
    if "task" in family.needs and not changes["task"].strip():
        raise ConfigError("--video needs --task: what the robot in that clip is doing.")
    if video:
        with closing(Decoders(limits, 1)) as decoders, video.open("rb") as file:
            clip = await decoders.read_video(file, sampling, sizing)
        changes["clip"] = StoredClip.of(np.stack([frame.pixels() for frame in clip.frames]))
    if goal and "goal" in family.needs:
        with goal.open("rb") as file:
            pixels = read_still(file, "rgb", limits)
        changes["goal"] = StoredClip.of(resize(pixels, sizing(pixels.shape[:2]))[None])
    return case.model_copy(update=changes)


async def record_all(
    specs: Mapping[str, ModelSpec], settings: EngineSettings, video: Path | None, task: str | None, goal: Path | None
) -> dict[str, dict[str, Any]]:
    """Record each model that names a file. One that fails leaves its old file as it was."""
    specs = present(specs)
    paths = {name: spec.golden for name, spec in specs.items() if spec.golden}
    if not paths:
        raise ConfigError("No model names a file to record. Add `golden: golden/NAME.json` to each in models.yaml.")
    if len(set(paths.values())) < len(paths):
        raise ConfigError("Two models name the same `golden` file. Give each its own.")
    for name in specs.keys() - paths.keys():
        log.info("%s: skipped, since it names no `golden` file", name)
    reports = {}
    # Without its file, a model is checked against the reference path: a broken one is never recorded.
    async with Engine({name: specs[name].model_copy(update={"golden": None}) for name in paths}, settings) as engine:
        await engine.settled()
        for name, served in engine.models.items():
            try:
                served.require_ready()
                case = await own_case(served.family, settings, video, task, goal)
                golden = Golden.of(case, await served.uncached(case), served.model.digest, served.check.environment)
                golden.write(paths[name])
            except (HeadwayError, OSError) as error:
                reports[name] = {"ok": False, "detail": f"not recorded. {error}"}
            else:
                reports[name] = {"ok": True, "detail": f"recorded in {paths[name]}", "progress": golden.progress}
    return reports
