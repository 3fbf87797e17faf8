"""Progress toward a goal image: where a frame lies between the first frame and the goal, in DINOv2's features."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from headway.checkpoint.shards import read_weights
from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entries, Weight
from headway.config.models import ModelSpec
from headway.errors import RequestError
from headway.kernels.torch_ops import TorchOps
from headway.media.resize import FixedSizing
from headway.models.dinov2 import SIDE, Config, Dinov2
from headway.models.family import Clip, Family, Query, Reference, Scores, understood
from headway.models.prompt import Floats, Prompt, Run, Segment

MIN_DISTANCE = 0.03
"""A JPEG copy of a frame is 0.01 from it, and real goals are 0.09 or more from the start."""
WINDOW = 60
"""Frames whose features are in host memory at once."""


def _distance(a: Floats, b: Floats) -> float:
    """The mean cosine distance between rows whose mean square is 1. It is exactly 0 for equal frames."""
    return float(np.square(a - b).mean()) / 2


class Goal(Family):
    needs = ("goal",)
    has_success = False

    def __init__(self, source: Source, spec: ModelSpec) -> None:
        self.source, self.config = source, understood(Config, source.read("config.json"), "config.json")
        self.skeleton = self.backbone = Dinov2(self.config)
        self.unit = nn.RMSNorm(self.config.hidden_size, 1e-12, elementwise_affine=False)

    def entries(self) -> Entries:
        entries = read_weights(self.source)
        entries.pop("embeddings.mask_token", None)  # Only training reads it.
        return entries

    def sizing(self, max_pixels: int) -> FixedSizing:
        return FixedSizing(SIDE, SIDE)

    def readout(self, ops: TorchOps, hidden: Tensor) -> Tensor:
        return ops.norm(hidden.flatten(0, 1).float(), self.unit).view(len(hidden), -1)

    def prompts(self, query: Query, clip: Clip) -> list[Prompt]:
        return [[Segment(frame=frame, read=True)] for frame in (query.goal, *clip)]

    async def series(self, run: Run, query: Query, clip: Clip) -> Scores:
        return await self.finals(run, query, [(clip[0], frame) for frame in clip])

    async def finals(self, run: Run, query: Query, clips: Sequence[Clip]) -> Scores:
        rows = []
        for at in range(0, len(clips), WINDOW):
            ends = [frame for clip in clips[at : at + WINDOW] for frame in (clip[0], clip[-1])]
            goal, *features = (readout for (readout,) in await run(self.prompts(query, ends)))
            for first, frame in zip(features[::2], features[1::2], strict=True):
                if (whole := _distance(first, goal)) < MIN_DISTANCE:
                    raise RequestError(
                        f"The goal image is only {whole:.3f} from the first frame, under the {MIN_DISTANCE} needed to "
                        "measure progress. Send an image of the finished task, from the same camera.",
                        "goal_too_close",
                    )
                rows.append((_distance(frame, first), _distance(frame, goal), whole))
        distances = np.array(rows, np.float32)
        behind, ahead, span = distances.T
        return Scores(np.clip(0.5 + (behind - ahead) / (2 * span), 0, 1), None, distances)

    def reference(self, weights: Mapping[str, Weight], device: torch.device) -> Reference:
        from headway.models.reference.dinov2 import ReferenceDinov2

        model = ReferenceDinov2(self.config.model_dump(), weights, device)

        def series(query: Query, clip: Clip) -> Scores:
            assert query.goal is not None
            features = model.features([frame.pixels() for frame in (query.goal, *clip)])
            behind, ahead = (1 - torch.cosine_similarity(features[1:], features[i], 2).mean(1) for i in (1, 0))
            progress = (0.5 + (behind - ahead) / (2 * ahead[0])).clamp(0, 1)
            return Scores(progress.numpy(), None, torch.stack([behind, ahead, ahead[0].expand_as(ahead)], 1).numpy())

        return series
