"""Tests on the device at hand that an answer does not depend on batch-mates, chunking or padding."""

import os
from collections.abc import Sequence

import numpy as np

from headway.engine.jobs import Job, Ticket
from headway.engine.memory import Capacity
from headway.engine.runner import Runner
from headway.engine.scheduler import Scheduler
from headway.models.prompt import Floats, Prompt

CPU_TOLERANCE = 1e-5


def _readouts(runner: Runner, capacity: Capacity, prompts: Sequence[Prompt], copies: int, budget: int) -> Floats:
    """A row for each of some copies that share no cache entry, run together in steps of `budget` tokens."""
    scheduler = Scheduler(runner.backbone, capacity)
    jobs = [Job(prompts, [0] * len(prompts), Ticket(salt=os.urandom(16))) for _ in range(copies)]
    for job in jobs:
        scheduler.add(job)
    while scheduler.waiting:
        runner.launch(scheduler.plan(budget), pad_to=budget).land()
    return np.stack([np.concatenate([row for result in job.results for row in result]) for job in jobs])


def spread(runner: Runner, capacity: Capacity, prompts: Sequence[Prompt]) -> float:
    """The largest difference between ways of running `prompts`, relative to the largest value.

    On a GPU every graph is filled and run, which also warms it.
    """
    tokens = sum(runner.backbone.tokens(segment) for prompt in prompts for segment in prompt)
    alone = _readouts(runner, capacity, prompts, 1, min(tokens, capacity.step_tokens))
    ways = [(-(-rung // tokens), rung) for rung in capacity.ladder]
    if not runner.graphs:
        ways = [(2, min(tokens * 3 // 4, capacity.step_tokens))]
    errors = [np.abs(_readouts(runner, capacity, prompts, *way) - alone).max() for way in ways]
    return float(np.max(errors) / max(np.abs(alone).max(), 1e-30))
