"""A stock Qwen3-VL that watches a video and predicts the next token."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from headway.checkpoint.shards import read_weights
from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entries, Weight, decoded
from headway.config.models import ModelSpec
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Frame, Pixels, Size
from headway.media.resize import BoundedSizing
from headway.models.backbone import holder
from headway.models.families.qwen import QwenFamily, find_base
from headway.models.family import Clip, understood
from headway.models.prompt import Prompt, Segment, text_segments
from headway.models.qwen3_vl.config import Config, VideoPreprocessor

HEAD, EMBEDDING = "lm_head.weight", "model.language_model.embed_tokens.weight"
HEAD_ROWS = 8192
"""The head is multiplied by in blocks, so that widening it takes little memory."""
UNIT = 2.0**40


def bicubic(pixels: Pixels, size: Size, dtype: torch.dtype) -> Pixels:
    """torch's antialiased resize, whose result differs between uint8 and float32, and from Pillow's."""
    if pixels.shape[:2] == size:
        return pixels
    image = F.interpolate(torch.tensor(pixels).permute(2, 0, 1)[None].to(dtype), size, mode="bicubic", antialias=True)
    return image[0].permute(1, 2, 0).round().clamp(0, 255).byte().numpy()


class QwenVideoFamily(QwenFamily):
    has_success = False

    def __init__(self, source: Source, spec: ModelSpec) -> None:
        self.source, document = source, source.read("config.json")
        self._build(understood(Config, document, "config.json"), find_base(source, spec), video=True)
        self.processor = self._processor(VideoPreprocessor, "video_preprocessor_config.json")
        self.tied = document.get("tie_word_embeddings", document["text_config"].get("tie_word_embeddings"))
        # Not a Linear, so `quantize` leaves it alone, as transformers does.
        self.head = holder(weight=(self.config.text_config.vocab_size, self.config.text_config.hidden_size))
        self.skeleton = holder(model=self.qwen, lm_head=self.head)

    def entries(self) -> Entries:
        entries = read_weights(self.source)
        if self.tied and EMBEDDING in entries:
            entries.setdefault(HEAD, entries[EMBEDDING])
        if (head := entries.get(HEAD)) and head.packed:
            entries[HEAD] = replace(head, format="F32", build=lambda parts: decoded(head.build(parts)))
        return entries

    def sizing(self, max_pixels: int) -> BoundedSizing:
        """Each of these families has its own resize, which is applied to a frame when it is encoded."""
        return BoundedSizing(self.qwen.factor, max_pixels)

    @abstractmethod
    def _shown(self, pixels: Pixels, size: Size) -> Pixels:
        """A frame as the family's authors hand it to the model."""

    def _pixels(self, group: Clip, size: Size) -> Pixels:
        shown = {frame: self._shown(frame.pixels(), size) for frame in set(group)}
        return np.stack([shown[frame] for frame in group])

    def _watch(self, clip: Clip, seconds: Sequence[float], question: tuple[int, ...]) -> list[Segment]:
        """A user's turn: the frames in groups of one patch's depth, each after its time, and then the question."""
        depth, size = self.config.vision_config.temporal_patch_size, self.seen_size(clip[0].size, len(clip))
        encode, special, segments = self.tokenizer.text, self.tokenizer.special, []
        for first in range(0, len(clip), depth):
            group = [clip[min(at, len(clip) - 1)] for at in range(first, first + depth)]
            time = f"<{(seconds[first] + seconds[min(first + depth, len(seconds)) - 1]) / 2:.1f} seconds>"
            label = encode(time) if first else (special("<|im_start|>"), *encode(f"user\n{time}"))
            key = b"".join(frame.key for frame in group) + repr(size).encode()
            picture = Frame(key, size, partial(self._pixels, group, size))
            segments.append(Segment((*label, special("<|vision_start|>")), picture, (special("<|vision_end|>"),)))
        *rest, last = text_segments(question)
        return [*segments, *rest, last._replace(read=True)]

    def _next_token(self, ops: TorchOps, hidden: Tensor, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        """For each row, the log-probabilities of `tokens`, and the likeliest token."""
        blocks = [ops.matmul(hidden, rows.to(hidden.dtype), None) for rows in self.head.weight.split(HEAD_ROWS)]
        logits = torch.cat(blocks, 1)
        best, likeliest = (x[:, None] for x in logits.max(1))
        # Integers add up to the same bits in any order, whatever the number of rows.
        odds = [(block.float() - best).exp_().mul_(UNIT).long().sum(1, keepdim=True) for block in blocks]
        chosen = torch.stack([logits[:, token] for token in tokens], 1).float()
        return chosen - best - (torch.stack(odds).sum(0) / UNIT).log(), likeliest

    def _reference_log_probabilities(
        self, weights: Mapping[str, Weight], device: torch.device, prompts: Sequence[Prompt]
    ) -> Tensor:
        """[prompts, vocabulary], on the host."""
        from headway.models.reference.qwen3_vl import ReferenceQwen3VL
        from headway.models.reference.shells import under

        model = ReferenceQwen3VL(self.config.model_dump(), under("model.", weights), device)
        hidden = torch.cat([model.hidden([prompt]) for prompt in prompts])
        logits = [F.linear(hidden, rows.float()) for rows in decoded(weights[HEAD]).split(HEAD_ROWS)]
        return torch.cat(logits, 1).log_softmax(1).cpu()
