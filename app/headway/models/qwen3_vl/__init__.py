"""Qwen3-VL: one forward over packed sequences, for CPU and GPU alike."""

import math

from torch import Tensor

from headway.kernels.torch_ops import join
from headway.media.frames import Size
from headway.models.backbone import MIN_COST, Backbone, Footprint, noise_segments
from headway.models.prompt import Segment
from headway.models.qwen3_vl.config import Config
from headway.models.qwen3_vl.text import TextModel
from headway.models.qwen3_vl.vision import VisionModel


class Qwen3VL(Backbone):
    def __init__(self, config: Config, video: bool = False) -> None:
        """With `video`, a frame's pixels are [time, height, width, 3]: a picture for each time slot."""
        super().__init__()
        text, vision = config.text_config, config.vision_config
        self.factor = vision.patch_size * vision.spatial_merge_size
        self.visual = VisionModel(vision, vision.temporal_patch_size if video else 1)
        self.language_model = TextModel(text, self.factor)
        patch_work = (
            2 * vision.intermediate_size + 7 * vision.hidden_size + 3 * self.visual.pictures * vision.patch_size**2
        )
        pixel_work = 16 * self.visual.pictures * vision.patch_size**2
        text_work = 3 * text.intermediate_size + 6 * text.hidden_size + 3 * text.num_attention_heads * text.head_dim
        self.footprint = Footprint(
            features=(1 + len(vision.deepstack_visual_indexes), text.hidden_size),
            states=(text.num_hidden_layers, text.num_key_value_heads, text.head_dim),
            work=max(text_work, vision.spatial_merge_size**2 * max(patch_work, pixel_work)),
            quantum=64,
            max_slots=text.max_position_embeddings,
        )

    @property
    def frame_stage(self) -> VisionModel:
        return self.visual

    @property
    def span_stage(self) -> TextModel:
        return self.language_model

    def frame_tokens(self, size: Size) -> int:
        return size[0] * size[1] // self.factor**2

    def filler(self) -> list[Segment]:
        side = self.factor * math.isqrt(MIN_COST)
        return noise_segments(self.footprint.quantum // MIN_COST, self.visual.pictures, side, side, 3)

    def steer(self) -> Tensor:
        return self.language_model.steer()

    def prepare(self) -> None:
        self.language_model.prepare()
        for layer in self.language_model.blocks:
            join(*layer.key_value)
            join(*layer.gate_up)
