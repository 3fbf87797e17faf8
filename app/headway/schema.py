"""What goes over the wire: the options of a request and the shape of each reply."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from headway.errors import RequestError

Mode = Literal["sequence", "prefix"]
Rounding = Literal["down", "nearest"]
Channels = Literal["rgb", "bgr"]
Seconds = Annotated[float, Field(ge=0)]

DEFAULT_FPS = 3.0
MAX_PIXELS = 16_777_216
"""The authors' own bound on a frame."""
TREND_VALUES = 8
"""How many of the last values the trend is taken over."""
M = TypeVar("M", bound=BaseModel)


class Options(BaseModel):
    """What every way of scoring has in common."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    task: str | None = Field(None, description="The instruction. The `goal` family does not need one.")
    model: str | None = Field(None, description="A name from models.yaml. Default: the first.")
    max_pixels: int = Field(307_200, ge=4096, le=MAX_PIXELS, description="Larger frames are scaled down.")
    channels: Channels = Field("rgb", description="The channel order of arrays.")


class SeriesOptions(Options):
    mode: Mode = Field("sequence", description="`sequence`: one causal pass. `prefix`: one short pass for each frame.")
    context: int = Field(4, ge=2, le=64, description="In `prefix` mode, how many frames each step sees.")
    rounding: Rounding = Field("down", description="In `prefix` mode, how those frames' indices are rounded.")


class Sampling(Options):
    """Which frames of an upload are scored."""

    fps: float | None = Field(None, description="For videos. Default 3; 0 takes every frame.", ge=0)
    start: Seconds | None = Field(None, description="For videos: seconds from the first frame.")
    end: Seconds | None = Field(None, description="For videos: seconds from the first frame, excluded.")
    frame_indices: list[Annotated[int, Field(ge=0)]] | None = Field(
        None, min_length=1, fail_fast=True, description="Comma-separated. Replaces sampling, and is never thinned."
    )
    max_frames: int = Field(16, ge=2, description="In `sequence` mode, more frames than this are thinned evenly.")

    @field_validator("frame_indices", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.split(",") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.end is not None and self.end <= (self.start or 0):
            raise ValueError(f"end ({self.end:g}) must come after start ({self.start or 0:g})")
        if self.frame_indices and (self.start is not None or self.end is not None):
            raise ValueError("frame_indices count from the start of the file, so send them without start and end")
        return self

    @property
    def frame_cap(self) -> int | None:
        """How many frames the clip is thinned to, if it is."""
        return self.max_frames


class ProgressOptions(Sampling, SeriesOptions):
    """The text fields of `POST /progress`."""

    @property
    def frame_cap(self) -> int | None:
        return self.max_frames if self.mode == "sequence" else None


class PreferenceOptions(Sampling):
    """The text fields of `POST /preference`. Both rollouts are sampled alike."""


class StreamOptions(SeriesOptions):
    """The first message of `WS /stream`."""

    mode: Mode = "prefix"
    goal: str | None = Field(None, description="The goal image (JPEG, PNG or .npy) in base64.")
    skip: int = Field(0, ge=0, description="To resume: the first `skip` frames are only stored, and get no reply.")
    recent: list[Annotated[float, Field(ge=-1, le=1)]] = Field(
        [], max_length=TREND_VALUES, description="To resume: the last progress values, from which the trend carries on."
    )


class Summary(BaseModel):
    final_progress: float
    final_success: float | None
    trend: float = Field(description=f"Least-squares slope per sample over the last {TREND_VALUES} values.")
    stalled: bool = Field(description=f"|trend| < 0.002; false under {TREND_VALUES} values.")


class Timings(BaseModel):
    """Milliseconds."""

    decode_ms: float
    queue_ms: float
    forward_ms: float
    total_ms: float


class Provenance(BaseModel):
    """Which weights gave a score."""

    model: str
    revision: str = Field(description="The hub commit, or for a folder a digest of the weights.")
    quantization: str = Field(description="The packed formats, such as `nf4`, `nvfp4` or `q4_0+q8_0`. Or `none`.")
    dtype: str = Field(description="What the model computes in: `bfloat16` or `float32`.")


def weights_of(model: "Provenance | ModelInfo") -> str:
    """Scores compare only where this is the same."""
    return f"{model.revision} ({model.quantization}, {model.dtype})"


class Rollout(BaseModel):
    """What was scored of an upload."""

    frame_indices: list[int]
    timestamps: list[float] | None = Field(description="Seconds from the first frame. Null for arrays and images.")
    source_frames: int
    source_size: tuple[int, int] = Field(description="Height and width, upright.")
    size: tuple[int, int] = Field(description="Height and width as the model saw them.")
    thinned: bool


class ProgressReply(Rollout, Provenance):
    mode: Mode
    context: int | None = Field(description="Null in `sequence` mode.")
    rounding: Rounding | None = Field(description="Null in `sequence` mode.")
    max_pixels: int
    progress: list[float]
    success: list[float] | None = Field(description="Null where the family has no success output.")
    log_probability: list[float] | None = Field(None, description="For `topreward`: what `progress` is scaled from.")
    summary: Summary
    timings: Timings


class PreferenceReply(Provenance):
    probability_a: float = Field(description="The probability that rollout A makes more progress than rollout B.")
    max_pixels: int
    a: Rollout
    b: Rollout
    timings: Timings


class StreamReady(Provenance):
    ready: Literal[True] = True
    max_frame_bytes: int = Field(description="A larger message ends the connection.")
    mode: Mode
    context: int | None
    rounding: Rounding | None
    max_pixels: int


class StreamScore(BaseModel):
    index: int
    progress: float
    success: float | None
    log_probability: float | None = None
    trend: float
    stalled: bool


class GoldenStatus(BaseModel):
    passed: bool
    kind: Literal["recorded", "reference"] = Field(description="What vouches for the series: a file, or transformers.")
    error: float | None = Field(description="The largest difference found. Null if the series could not be compared.")
    tolerance: float
    age_s: float = Field(description="Seconds since the check.")


class ModelHealth(BaseModel):
    state: Literal["loading", "ready", "failed"]
    detail: str | None = Field(description="What it is doing, or why it failed.")
    golden: GoldenStatus | None


class Health(BaseModel):
    ready: bool
    models: dict[str, ModelHealth]


class Readiness(Health):
    """A 200 from `/health`, with the fields that the authors' clients read. A CPU counts as one GPU."""

    status: Literal["healthy"] = "healthy"
    available_gpus: int
    total_gpus: int


class ModelInfo(ModelHealth):
    name: str
    default: bool
    family: str
    needs: list[Literal["task", "goal"]] = Field(description="What a request must carry beside its frames.")
    has_success: bool
    depends_on_later_frames: bool = Field(description="Whether a frame's `progress` can change as the clip grows.")
    device: str
    dtype: str
    revision: str | None = None
    quantization: str | None = None
    weight_bytes: int | None = Field(None, description="Weights held on the device.")
    max_tokens: int | None = Field(None, description="The longest pass that fits in memory.")


class ModelList(BaseModel):
    models: list[ModelInfo]


class Problem(BaseModel):
    """An error, sent as `application/problem+json`."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


def explain(error: ValidationError, noun: str = "field") -> str:
    """One line that names each bad field and what is wrong with it."""
    faults = []
    for fault in error.errors()[:8]:
        name = ".".join(str(part)[:60] for part in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            faults.append(f"unknown {noun} '{name}'")
        elif fault["type"] == "missing":
            faults.append(f"missing {noun} '{name}'")
        elif isinstance(fault["input"], Mapping) or not name:
            faults.append(f"{name}: {message}" if name else message)
        else:
            faults.append(f"{name}: {message} (got {fault['input']!r:.60})")
    return "; ".join(faults)


def parse(kind: type[M], fields: Any) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise RequestError(f"{explain(error)}.", "invalid_field") from None
