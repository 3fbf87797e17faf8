"""TOPReward: how likely any Qwen3-VL finds it that a video completes the task.

The prompt is TOPReward's, exactly as LeRobot runs it (github.com/huggingface/lerobot).
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from headway.checkpoint.weights import Weight
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Pixels, Size
from headway.media.resize import GridSizing
from headway.models.families.qwen_video import QwenVideoFamily, bicubic
from headway.models.family import Clip, Query, Reference, Scores
from headway.models.prompt import Floats, Prompt, Run

STATEMENT = (
    "The above video shows a robot manipulation trajectory that completes the following task: "
    "{} Decide whether the above statement is True or not. The answer is: True"
)
FPS = 2
"""What the model is told, whatever the real rate."""
WINDOW = 32
"""Prefixes that are queued at a time."""


def _scores(log_probabilities: Floats) -> Scores:
    return Scores(np.exp(log_probabilities[:, 0].astype(np.float64)).astype(np.float32), None, log_probabilities)


class TopReward(QwenVideoFamily):
    curve = "scaled"

    def seen_size(self, size: Size, frames: int) -> Size:
        """The video processor bounds the pixels of the whole video."""
        factor, depth, bounds = self.qwen.factor, self.config.vision_config.temporal_patch_size, self.processor.size
        frames, grow = depth * math.ceil(frames / depth), max(1, factor / min(size))
        sizing = GridSizing(factor, bounds.longest_edge / frames, bounds.shortest_edge / frames)
        return sizing((int(size[0] * grow), int(size[1] * grow)))

    def _shown(self, pixels: Pixels, size: Size) -> Pixels:
        return bicubic(pixels, size, torch.uint8)

    @property
    def _true(self) -> int:
        """The statement's last token, which no task can change: a word never merges with the one before it."""
        return self.tokenizer.text(STATEMENT.format(""))[-1]

    def readout(self, ops: TorchOps, hidden: Tensor) -> Tensor:
        return self._next_token(ops, hidden, [self._true])[0]

    def _prompt(self, query: Query, clip: Clip) -> Prompt:
        question = self.tokenizer.text(STATEMENT.format(query.task))[:-1]
        return self._watch(clip, [at / FPS for at in range(len(clip))], question)

    def prompts(self, query: Query, clip: Clip) -> list[Prompt]:
        return [self._prompt(query, clip[:count]) for count in range(1, len(clip) + 1)]

    async def series(self, run: Run, query: Query, clip: Clip) -> Scores:
        await self.finals(run, query, [clip])  # If it does not fit, that is known at once. The rest share its frames.
        ends = range(1, len(clip) + 1)
        windows = (ends[at : at + WINDOW] for at in range(0, len(ends), WINDOW))
        return Scores.join([await self.finals(run, query, [clip[:end] for end in window]) for window in windows])

    async def finals(self, run: Run, query: Query, clips: Sequence[Clip]) -> Scores:
        return _scores(np.concatenate(await run([self._prompt(query, clip) for clip in clips])))

    def reference(self, weights: Mapping[str, Weight], device: torch.device) -> Reference:
        def series(query: Query, clip: Clip) -> Scores:
            found = self._reference_log_probabilities(weights, device, self.prompts(query, clip))[:, self._true]
            return Scores(found.exp().numpy(), None, found[:, None].numpy())

        return series
