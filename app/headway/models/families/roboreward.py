"""RoboReward: a Qwen3-VL fine-tune that writes a score from 1 to 5 for the end of an episode.

The prompt is RoboReward's, exactly as Robometer's baseline runs it (github.com/robometer/robometer).
"""

import io
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from headway.checkpoint.source import Source
from headway.checkpoint.weights import Weight
from headway.config.models import ModelSpec
from headway.errors import CheckpointError, ScoringError
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Pixels, Size, size_of
from headway.media.resize import GridSizing, resize
from headway.models.families.qwen_video import QwenVideoFamily, bicubic
from headway.models.family import Clip, Query, Reference, Scores
from headway.models.prompt import Floats, Prompt, Run, Segment
from headway.tasks import together

RUBRIC = (
    "Given the task, assign a discrete progress score reward (1,2,3,4,5) for the robot in the video in the format: "
    "ANSWER: <score>\n"
    "Rubric for end-of-episode progress (judge only the final state without time limits):\n"
    "1 - No Success: Final state shows no goal-relevant change for the command.\n"
    "2 - Minimal Progress: Final state shows a small but insufficient change toward the goal.\n"
    "3 - Partial Completion: The final state shows good progress toward the goal but violates more than one "
    "requirement or a major requirement.\n"
    "4 - Near Completion: Final state is correct in region and intent but misses a single minor requirement.\n"
    "5 - Perfect Completion: Final state satisfies all requirements.\n"
    "\n"
    "Task: {}"
)
MAX_NEW_TOKENS = 128
AT_ONCE = 4
"""Clips that generate side by side. Many more would evict each other's prompts between tokens."""
TOKEN_SCALE = 2.0**-20
"""A readout is the log-probabilities of the five digits, then the likeliest token, scaled exactly to their size."""


def read_score(text: str) -> int:
    """The number after `ANSWER:`, or else the last lone digit from 1 to 5."""
    answer = re.search(r"ANSWER:\s*(\d+)", text, re.IGNORECASE)
    if answer and 1 <= int(answer[1]) <= 5:
        return int(answer[1])
    if digits := re.findall(r"\b[1-5]\b", text):
        return int(digits[-1])
    raise ScoringError(f"The model's answer has no score from 1 to 5: {text[:200]!r}.", "unreadable_answer")


def _expected(digits: Floats) -> Scores:
    odds = np.exp(digits - digits.max(1, keepdims=True))
    return Scores((odds @ np.linspace(0, 1, 5) / odds.sum(1)).astype(np.float32), None, digits)


class RoboReward(QwenVideoFamily):
    curve = "flat"

    def __init__(self, source: Source, spec: ModelSpec) -> None:
        super().__init__(source, spec)
        generation = source.read("generation_config.json") if source.has("generation_config.json") else {}
        if (penalty := generation.get("repetition_penalty")) not in (None, 1):
            raise CheckpointError(f"generation_config.json has repetition_penalty: {penalty}. Headway applies none.")
        self.digits = [self.tokenizer.text(digit)[0] for digit in "12345"]
        self.ends = {self.tokenizer.special(name) for name in ("<|im_end|>", "<|endoftext|>")}

    def _as_image(self, size: Size) -> Size:
        # qwen-vl-utils 0.0.14 doubles the factor once more for the frames of a video.
        factor = 2 * self.qwen.factor
        return GridSizing(factor, 16_384 * factor**2, 4 * factor**2)(size)

    def seen_size(self, size: Size, frames: int) -> Size:
        """qwen-vl-utils gives a frame 128 to 768 tokens, and fewer if the video would pass 115,200."""
        token = self.qwen.factor**2
        most = max(min(768 * token, 115_200 * token / math.ceil(frames / 2)), int(128 * token * 1.05))
        return GridSizing(self.qwen.factor, most, 128 * token)(self._as_image(size))

    def _shown(self, pixels: Pixels, size: Size) -> Pixels:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=85)
        return bicubic(resize(np.asarray(Image.open(file)), self._as_image(size_of(pixels))), size, torch.float32)

    def readout(self, ops: TorchOps, hidden: Tensor) -> Tensor:
        digits, likeliest = self._next_token(ops, hidden, self.digits)
        return torch.cat([digits, likeliest * TOKEN_SCALE], 1)

    def _prompt(self, query: Query, clip: Clip, begun: str = "") -> list[Segment]:
        encode, special = self.tokenizer.text, self.tokenizer.special
        turn = (special("<|im_end|>"), *encode("\n"), special("<|im_start|>"), *encode(f"assistant\n{begun}"))
        # One frame a second, and the frame that pads an odd clip has a time of its own.
        return self._watch(clip, range(len(clip) + 1), encode(RUBRIC.format(query.task)) + turn)

    async def _judge(self, run: Run, query: Query, clip: Clip) -> Scores:
        """Greedy decoding. Each token is one more segment, and the cache holds those before it."""
        prompt, tokens = self._prompt(query, clip), list[int]()
        while len(tokens) < MAX_NEW_TOKENS:
            (readouts,) = await run([prompt])
            if (token := int(readouts[-1][-1] / TOKEN_SCALE)) in self.ends:
                break
            tokens.append(token)
            prompt = [*prompt, Segment((token,), read=True)]
        score = read_score(self.tokenizer.decode(tokens))
        return Scores(np.array([(score - 1) / 4], np.float32), None, np.array([[score]], np.float32))

    async def series(self, run: Run, query: Query, clip: Clip) -> Scores:
        return Scores.join([await self._judge(run, query, clip)] * len(clip))

    async def finals(self, run: Run, query: Query, clips: Sequence[Clip]) -> Scores:
        scores = []
        for at in range(0, len(clips), AT_ONCE):
            scores += await together(self._judge(run, query, clip) for clip in clips[at : at + AT_ONCE])
        return Scores.join(scores)

    def prompts(self, query: Query, clip: Clip) -> list[Prompt]:
        return [self._prompt(query, clip, "ANSWER: ")]

    async def golden(self, run: Run, query: Query, clip: Clip) -> Scores:
        """The odds of the five digits. A written score would hide a small fault, and could flip on a near tie."""
        return _expected(np.concatenate(await run(self.prompts(query, clip)))[:, :-1])

    def reference(self, weights: Mapping[str, Weight], device: torch.device) -> Reference:
        def golden(query: Query, clip: Clip) -> Scores:
            found = self._reference_log_probabilities(weights, device, self.prompts(query, clip))
            return _expected(found[:, self.digits].numpy())

        return golden
