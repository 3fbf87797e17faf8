"""Robometer: Qwen3-VL with small heads that read a token placed after each frame.

The prompts are the authors' (github.com/robometer/robometer), to the letter: the model was trained on them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entries, Weight
from headway.config.models import ModelSpec
from headway.kernels.torch_ops import TorchOps
from headway.media.resize import GridSizing
from headway.models.backbone import holder
from headway.models.families.qwen import QwenFamily, find_base
from headway.models.families.robometer_layouts import Layout
from headway.models.family import Clip, Query, Reference, Scores
from headway.models.prompt import Floats, Prompt, Run, Segment, text_segments
from headway.models.qwen3_vl import Qwen3VL

SCALE = (
    "how far along the robot is towards completing the task, a float between 0 and 1, where 0 is the starting state "
    "and 1 is when the task is completed. If the robot is not performing the same task, predict 0 progress."
)
PROGRESS = (
    "The task for the robot is '{}'. Given the trajectory video, predict the task progress at each frame, " + SCALE
)
PREFERENCE = (
    "Given these two trajectories for the task '{}', evaluate which one makes more progress towards the task. "
    "Return A for the first trajectory and B for the second trajectory."
)
ALSO_PROGRESS = " Also predict the task progress at each frame of the first trajectory, " + SCALE
QUESTION = "Now predict the preference between the two trajectories."
ADDED_TOKENS = ("<|split_token|>", "<|reward_token|>", "<|pref_token|>", "<|sim_token|>", "<|prog_token|>")

BINS = 10
HEADS = {"progress_head": BINS, "success_head": 1, "preference_head": 1}
"""A readout is their logits, side by side."""


def _heads(width: int) -> dict[str, nn.Module]:
    half = width // 2
    return {
        name: nn.Sequential(
            nn.Linear(width, half), nn.LayerNorm(half), nn.GELU(), nn.Identity(), nn.Linear(half, count)
        )
        for name, count in HEADS.items()
    }


def with_heads(qwen: Qwen3VL) -> nn.Module:
    return holder(model=qwen, **_heads(qwen.language_model.config.hidden_size))


def _sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64))).astype(np.float32)


def _scores(readouts: Sequence[Floats]) -> Scores:
    logits = np.stack(readouts)
    bins = logits[:, :BINS].astype(np.float64)
    odds = np.exp(bins - bins.max(1, keepdims=True))
    progress = (odds * np.linspace(0, 1, BINS)).sum(1) / odds.sum(1)
    return Scores(progress.astype(np.float32), _sigmoid(logits[:, BINS]), logits)


class Robometer(QwenFamily):
    has_success = True

    def __init__(self, source: Source, spec: ModelSpec) -> None:
        self.layout = Layout(source, spec)
        self._build(self.layout.config, find_base(source, spec, self.layout.base), False, ADDED_TOKENS)
        self.skeleton = with_heads(self.qwen)
        special = self.tokenizer.special
        self.open, self.close = (special("<|vision_start|>"),), (special("<|vision_end|>"), special("<|prog_token|>"))

    def entries(self) -> Entries:
        return self.layout.entries()

    def documents(self) -> dict[str, dict[str, Any]]:
        return self.layout.documents() | super().documents()

    def sizing(self, max_pixels: int) -> GridSizing:
        return GridSizing(self.qwen.factor, max_pixels)

    def pass_pixels(self, tokens: int) -> int:
        return tokens * self.qwen.factor**2

    def readout(self, ops: TorchOps, hidden: Tensor) -> Tensor:
        x, heads = hidden.float(), [getattr(self.skeleton, name) for name in HEADS]
        return torch.cat([ops.linear(F.gelu(ops.norm(ops.linear(x, h[0]), h[1])), h[4]) for h in heads], 1)

    def _pictures(self, marker: str, text: str, clip: Clip, first: int = 1) -> list[Segment]:
        """A special token, text, then numbered frames. Text up to the next special token is tokenized as one."""
        encode = self.tokenizer.text
        segments = text_segments((self.tokenizer.special(marker), *encode(f"{text}Picture {first}: "), *self.open))
        for number, frame in enumerate(clip, first):
            label = encode(f"Picture {number}: ") + self.open if number > first else ()
            segments.append(Segment(label, frame, self.close, read=True))
        return segments

    def prompts(self, query: Query, clip: Clip) -> list[Prompt]:
        # The authors' prompt goes on to end the turn, which cannot change any value before it.
        return [self._pictures("<|im_start|>", "user\n" + PROGRESS.format(query.task), clip)]

    async def series(self, run: Run, query: Query, clip: Clip) -> Scores:
        (readouts,) = await run(self.prompts(query, clip))
        return _scores(readouts)

    async def finals(self, run: Run, query: Query, clips: Sequence[Clip]) -> Scores:
        results = await run([prompt for clip in clips for prompt in self.prompts(query, clip)])
        return _scores([readouts[-1] for readouts in results])

    async def preference(self, run: Run, query: Query, a: Clip, b: Clip) -> float:
        opening = PREFERENCE.format(query.task) + (ALSO_PROGRESS if self.layout.progress_in_preference else "")
        prompt = [
            *self._pictures("<|im_start|>", f"user\n{opening}This is Trajectory A. ", a),
            *self._pictures("<|split_token|>", "This is Trajectory B. ", b, first=len(a) + 1),
            Segment((*self.tokenizer.text(QUESTION), self.tokenizer.special("<|pref_token|>")), read=True),
        ]
        (readouts,) = await run([prompt])
        return float(_sigmoid(readouts[-1])[BINS + 1])

    def reference(self, weights: Mapping[str, Weight], device: torch.device) -> Reference:
        from headway.models.reference.qwen3_vl import ReferenceQwen3VL
        from headway.models.reference.shells import fill, under

        model = ReferenceQwen3VL(self.config.model_dump(), under("model.", weights), device)
        with torch.device("meta"):
            heads = _heads(self.config.text_config.hidden_size)
        for name, head in heads.items():
            fill(head, under(f"{name}.", weights), device)

        @torch.no_grad()
        def series(query: Query, clip: Clip) -> Scores:
            hidden = model.hidden(self.prompts(query, clip))
            progress, success, preference = (head(hidden).cpu() for head in heads.values())
            return Scores(
                (progress.softmax(1) @ torch.linspace(0, 1, BINS)).numpy(),
                success[:, 0].sigmoid().numpy(),
                torch.cat([progress, success, preference], 1).numpy(),
            )

        return series
