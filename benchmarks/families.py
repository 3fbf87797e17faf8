"""The other families on a clip of 8 frames, against transformers with plain weights on the same prompts.

Headway's time includes each family's own preprocessing and its head, and transformers' includes neither.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from transformers import Dinov2Model

from benchmarks import inputs
from benchmarks.baselines import Transformers
from benchmarks.driver import Driver, driven
from benchmarks.forward import SMALL
from benchmarks.generate import generate_backbone
from benchmarks.measure import HEADWAY, Bench, Row
from headway.config.models import ASSETS, read_models
from headway.engine.jobs import Ticket
from headway.media.frames import Frame, Size
from headway.models.dinov2 import SIDE
from headway.models.family import Query

FRAMES = 8


def _fresh(size: Size) -> tuple[Query, list[Frame]]:
    return Query(inputs.task(), *inputs.frames(1, size)), inputs.frames(FRAMES, size)


def _own(bench: Bench, driver: Driver, size: Size) -> float:
    score = partial(driver.served.family.golden, partial(driver.served.run, Ticket()))
    return bench.milliseconds(partial(_fresh, size), lambda request: driver.loop.run(score(*request)))


@torch.no_grad()
def _goal(bench: Bench) -> Row:
    shipped = read_models(ASSETS / "models.yaml")["goal-dinov2"]
    with driven(bench, **shipped.model_dump(exclude_unset=True)) as driver:
        own = _own(bench, driver, (SIDE, SIDE))
    peer = Dinov2Model.from_pretrained(str(shipped.source), dtype=bench.dtype, device_map=bench.device)
    pixels = partial(torch.randn, 1 + FRAMES, 3, SIDE, SIDE, device=bench.device, dtype=bench.dtype)
    values = {HEADWAY: own, "transformers": bench.milliseconds(pixels, lambda x: peer(x).last_hidden_state.cpu())}
    return Row(f"`goal` on {shipped.source}", values)


def _video(bench: Bench, name: str, **keys: Any) -> Row:
    with driven(bench, **keys, quantize="nf4", quantize_min_weights=bench.shape.hidden**2 // 2) as driver:
        peer, family = Transformers(bench, driver.served.model, fastest=True), driver.served.family
        theirs = peer.milliseconds(lambda: [[prompt] for prompt in family.prompts(*_fresh(SMALL))])
        return Row(name, {HEADWAY: _own(bench, driver, SMALL), "transformers": theirs})


def rows(bench: Bench) -> Iterator[Row]:
    yield _goal(bench)
    source = generate_backbone(bench.scratch / "backbone", bench.shape)
    yield _video(bench, "`topreward`, a value for each frame", family="topreward", source=source)
    yield _video(bench, "`roboreward`, up to the score's token", family="roboreward", source=source)
    shutil.rmtree(source)
