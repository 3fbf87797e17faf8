"""The settings of one process. Each field is a flag and a `HEADWAY_*` variable."""

import os
from pathlib import Path
from typing import Literal

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)


def _cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headway"


class MediaLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

    max_source_pixels: PositiveInt = Field(7680 * 4320, description="Pixels in one uploaded frame.")
    max_scored_frames: PositiveInt = Field(20_000, description="Frames scored by one request.")
    max_decode_seconds: PositiveFloat = Field(300, description="Time to decode one video.")

    @property
    def max_frame_bytes(self) -> int:
        """The largest frame as an array, with room for its header."""
        return 3 * self.max_source_pixels + 2**20


class EngineSettings(MediaLimits):
    config: Path | None = Field(None, description="The models to serve. Default: ./models.yaml, or the shipped one.")
    cache_dir: Path = Field(
        default_factory=_cache_home, description="For packed weights and golden series. Default: ~/.cache/headway."
    )
    memory: ByteSize | None = Field(
        None,
        description="Device memory for weights, caches and work, such as 4GB. Default: the weights plus 2GB, "
        "or 4GB on a CPU.",
    )
    step_tokens: int = Field(4096, ge=64, description="Tokens in one step, which is also the largest frame.")
    golden_interval: PositiveFloat = Field(60, description="Seconds between golden checks.")
    max_step_seconds: PositiveFloat = Field(900, description="A step that takes longer means a stuck worker.")
    hub_retry_seconds: NonNegativeFloat = Field(0, description="How long to keep asking a hub that is down.")
    max_task_chars: PositiveInt = Field(4000, description="Length of a task.")
    max_queued_tokens: PositiveInt = Field(1_000_000, description="Waiting work past which requests get a 429.")


class ServerSettings(EngineSettings):
    host: str = Field("127.0.0.1", description="Any address but loopback needs --api-key or --no-auth.")
    port: int = Field(8000, ge=0, le=65535, description="0 picks a free one.")
    api_key: str | None = Field(None, min_length=1, repr=False, description="The Bearer key that clients must send.")
    no_auth: bool = Field(False, description="Serve beyond loopback without a key.")
    allowed_hosts: tuple[str, ...] = Field(
        default_factory=tuple, description="Comma-separated domain names by which a server with no key is reached."
    )
    log_format: Literal["text", "json"] | None = Field(
        None, description="`text` or `json`. Default: text on a terminal, and json otherwise."
    )
    hub_retry_seconds: NonNegativeFloat = Field(600, description="How long to keep asking a hub that is down.")
    drain_seconds: NonNegativeFloat = Field(0, description="After SIGTERM, how long it is unready and still accepts.")
    shutdown_seconds: NonNegativeFloat = Field(25, description="After that, how long accepted work has to finish.")
    max_requests: PositiveInt = Field(128, description="Requests being read, decoded or scored at once.")
    max_upload_bytes: ByteSize = Field(ByteSize(2 * 10**9), description="Size of one request.")
    max_inflight_bytes: ByteSize = Field(ByteSize(8 * 10**9), description="Size of all open requests together.")
    max_parts: PositiveInt = Field(25_000, description="Files and fields in one request.")
    max_text_bytes: ByteSize = Field(ByteSize(2 * 10**6), description="Size of one request's text fields together.")
    max_json_depth: int = Field(32, ge=4, le=200, description="Nesting of JSON in a request.")
    upload_idle_seconds: PositiveFloat = Field(20, description="How long headers may take, or an upload may stall.")
    min_upload_rate: ByteSize = Field(ByteSize(10_000), gt=0, description="Bytes a second that an upload must keep up.")
    max_streams: PositiveInt = Field(64, description="Streams open at once.")
    max_stream_frames: PositiveInt = Field(50_000, description="Frames in one stream.")
    max_stream_bytes: ByteSize = Field(ByteSize(12 * 10**9), description="Disk that one stream's frames may take.")
    stream_idle_seconds: PositiveFloat = Field(300, description="A stream that is silent for this long is closed.")

    @field_validator("api_key", mode="before")
    @classmethod
    def _trim(cls, value: object) -> object:
        """A key that was read from a file often ends in a newline, which no header can carry."""
        return value.strip() if isinstance(value, str) else value

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _names(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        names = value.lower().replace(",", " ").split()
        if any(set(name) & set("/:*") for name in names):
            raise ValueError("give bare names such as lab.example.com, with no scheme, port or wildcard")
        return names
