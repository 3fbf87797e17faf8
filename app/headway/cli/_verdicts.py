"""Scoring many rollouts, and judging them."""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import click

from headway.cli._rollouts import Rollout
from headway.client import Progress
from headway.client.scorer import Scorer
from headway.errors import ConfigError, HeadwayError, ModelChanged, Unauthorized, Unavailable
from headway.schema import ModelInfo

CONFIDENCE = 0.95
NOT_REACHED = HeadwayError("The run stopped before it was scored.", "not_scored")
Signal = Literal["success", "progress"]


@dataclass
class Outcome:
    rollout: Rollout
    result: Progress | None = None
    error: HeadwayError | None = None
    succeeded: bool | None = None

    @property
    def name(self) -> str:
        return click.format_filename(self.rollout.video)


class Rate(NamedTuple):
    """Successes among the rollouts that were scored, with Wilson's interval, which holds for small counts."""

    successes: int
    scored: int
    rate: float
    low: float
    high: float

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> "Rate | None":
        verdicts = [outcome.succeeded for outcome in outcomes if outcome.succeeded is not None]
        if not verdicts:
            return None
        wins, count, z = sum(verdicts), len(verdicts), NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
        centre = (wins + z * z / 2) / (count + z * z)
        half = z * math.sqrt(wins * (count - wins) / count + z * z / 4) / (count + z * z)
        return cls(wins, count, wins / count, centre - half if wins else 0.0, centre + half if wins < count else 1.0)

    def __str__(self) -> str:
        interval = f"{CONFIDENCE:.0%} interval {self.low:.0%} to {self.high:.0%}"
        return f"{self.successes}/{self.scored} = {self.rate:.0%} ({interval})"


class Evaluation:
    """Rollouts under one model and one rule for success."""

    def __init__(
        self,
        rollouts: list[Rollout],
        model: ModelInfo,
        options: Mapping[str, Any],
        signal: Signal | None,
        threshold: float,
    ) -> None:
        for need in model.needs:
            if not any(getattr(rollout, need) for rollout in rollouts):
                raise ConfigError(
                    f"Model '{model.name}' needs a {need}. Give --{need}, or a manifest with that column."
                )
        if "goal" not in model.needs and any(rollout.goal for rollout in rollouts):
            raise ConfigError(
                f"Model '{model.name}' does not read a goal image. Leave out --goal and the manifest's goal column, or "
                "choose another --model."
            )
        if signal == "success" and not model.has_success:
            raise ConfigError(f"Model '{model.name}' has no success output. Use --judge-by progress.")
        self.model, self.options, self.threshold = model, options, threshold
        self.signal = signal or ("success" if model.has_success else "progress")
        self.outcomes = [Outcome(rollout, error=NOT_REACHED) for rollout in rollouts]

    @property
    def rule(self) -> str:
        return f"final {self.signal} >= {self.threshold:g}"

    def rates_by_task(self) -> dict[str, Rate]:
        tasks: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            tasks.setdefault(outcome.rollout.task or "", []).append(outcome)
        return {task: rate for task, outcomes in tasks.items() if (rate := Rate.of(outcomes))}

    async def run(self, scorer: Scorer, jobs: int, advance: Callable[[], None]) -> None:
        """Fill in the outcomes. What is scored stays, however this ends."""
        waiting = iter(self.outcomes)

        async def work() -> None:
            for outcome in waiting:
                video, task, goal = outcome.rollout.video, outcome.rollout.task, outcome.rollout.goal
                try:
                    result = await scorer.progress(video, task, goal, **self.options)
                except HeadwayError as error:
                    outcome.error = error
                    down = isinstance(error, Unavailable) and not error.is_requests_own
                    if down or isinstance(error, Unauthorized | ModelChanged):  # The rest would each fail alike.
                        return
                else:
                    outcome.result, outcome.error = result, None
                    outcome.succeeded = getattr(result.summary, f"final_{self.signal}") >= self.threshold
                advance()

        await asyncio.gather(*(work() for _ in range(jobs)))
