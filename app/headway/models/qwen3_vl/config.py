"""The fields of a Qwen3-VL config.json that decide what is computed. Other values of a `Literal` are refused."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt, model_validator


class Rope(BaseModel):
    rope_type: Literal["default"] = "default"
    rope_theta: PositiveFloat
    mrope_section: tuple[int, int, int]
    mrope_interleaved: Literal[True] = True


class TextConfig(BaseModel):
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt
    max_position_embeddings: PositiveInt = 128_000
    rms_norm_eps: PositiveFloat = 1e-6
    attention_bias: bool = False
    hidden_act: Literal["silu"] = "silu"
    use_sliding_window: Literal[False] = False
    rope_parameters: Rope

    @model_validator(mode="before")
    @classmethod
    def _gather_rope(cls, fields: Any) -> Any:
        """transformers 4 wrote `rope_scaling`, with `rope_theta` beside it."""
        if not isinstance(fields, dict):
            return fields
        theta = {"rope_theta": fields["rope_theta"]} if "rope_theta" in fields else {}
        return fields | {"rope_parameters": theta | (fields.get("rope_parameters") or fields.get("rope_scaling") or {})}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.num_attention_heads % self.num_key_value_heads or self.head_dim % 2:
            raise ValueError("num_key_value_heads must divide num_attention_heads, and head_dim must be even")
        return self


class VisionRope(BaseModel):
    rope_type: Literal["axial", "default"] = "axial"
    rope_theta: Literal[10_000] = 10_000


class VisionConfig(BaseModel):
    depth: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    out_hidden_size: PositiveInt
    num_heads: PositiveInt
    num_position_embeddings: PositiveInt
    deepstack_visual_indexes: list[NonNegativeInt]
    patch_size: PositiveInt
    spatial_merge_size: PositiveInt
    temporal_patch_size: PositiveInt
    in_channels: Literal[3] = 3
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    rope_parameters: VisionRope | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.hidden_size % (4 * self.num_heads):
            raise ValueError("the size of a head must be a multiple of 4")
        if math.isqrt(self.num_position_embeddings) ** 2 != self.num_position_embeddings:
            raise ValueError("num_position_embeddings must be a square")
        taps = self.deepstack_visual_indexes
        if taps != sorted(set(taps)) or max(taps, default=0) >= self.depth:
            raise ValueError("deepstack_visual_indexes must rise, and stay under depth")
        return self


class Config(BaseModel):
    # The published NF4 checkpoint calls itself qwen2_5_vl. A real Qwen2.5-VL lacks the deepstack fields.
    model_type: Literal["qwen3_vl", "qwen2_5_vl"]
    text_config: TextConfig
    vision_config: VisionConfig
    image_token_id: int
    vision_start_token_id: int
    vision_end_token_id: int

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.vision_config.out_hidden_size != self.text_config.hidden_size:
            raise ValueError("vision_config.out_hidden_size must equal text_config.hidden_size")
        return self


class VideoPixels(BaseModel):
    """Of a whole video."""

    shortest_edge: PositiveInt = 4096
    longest_edge: PositiveInt = 25_165_824


class Preprocessor(BaseModel):
    """The `size` of images has no effect in the code of Robometer's authors, so it has none here."""

    image_mean: tuple[Literal[0.5], Literal[0.5], Literal[0.5]] = (0.5, 0.5, 0.5)  # type: ignore[valid-type]
    image_std: tuple[Literal[0.5], Literal[0.5], Literal[0.5]] = (0.5, 0.5, 0.5)  # type: ignore[valid-type]
    do_normalize: Literal[True] = True
    do_rescale: Literal[True] = True


class VideoPreprocessor(Preprocessor):
    size: VideoPixels = VideoPixels()
