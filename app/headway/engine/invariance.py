"""Tests on the device at hand that an answer does not depend on batch-mates, chunking or padding."""

from collections.abc import Iterable, Sequence

import numpy as np

from headway.engine.runner import Runner
from headway.models.prompt import Floats, Prompt

CPU_TOLERANCE = 1e-5


def _spread(runner: Runner, prompts: Sequence[Prompt], ways: Iterable[tuple[int, int]]) -> float:
    """Each way is a number of copies, run together, and the size of their steps."""

    def readouts(copies: int, budget: int) -> Floats:
        results = runner.run_now([prompts] * copies, budget)
        return np.stack([np.concatenate([row for rows in result for row in rows]) for result in results])

    alone = readouts(1, 0)
    return float(np.max([np.abs(readouts(*way) - alone).max() for way in ways]) / max(np.abs(alone).max(), 1e-30))


def spread(runner: Runner, prompts: Sequence[Prompt]) -> float:
    """The largest difference between ways of running a request, relative to its largest value.

    On a GPU every row of every graph is also filled and compared, which warms them too.
    """
    backbone, ladder = runner.backbone, runner.capacity.ladder
    tokens = sum(backbone.tokens(segment) for prompt in prompts for segment in prompt)
    cut = _spread(runner, prompts, [(2, min(tokens * 3 // 4, ladder[-1]))])
    if not runner.graphs:
        return cut
    full = _spread(runner, [backbone.filler()], [(rung // backbone.footprint.quantum, rung) for rung in ladder])
    return float(np.max([cut, full]))
