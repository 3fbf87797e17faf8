"""The settings of one process. Each field is a flag and a `HEADWAY_*` variable."""

import os
from pathlib import Path

from pydantic import BaseModel, ByteSize, ConfigDict, Field, PositiveFloat, PositiveInt


def _cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headway"


class MediaLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

    max_source_pixels: PositiveInt = Field(7680 * 4320, description="Pixels in one uploaded frame.")
    max_scored_frames: PositiveInt = Field(20_000, description="Frames scored by one request.")
    max_decode_seconds: PositiveFloat = Field(300, description="Time to decode one video.")


class EngineSettings(MediaLimits):
    config: Path | None = Field(None, description="The models to serve. Default: ./models.yaml, or the shipped one.")
    cache_dir: Path = Field(
        default_factory=_cache_home, description="For packed weights and golden series. Default: ~/.cache/headway."
    )
    memory: ByteSize | None = Field(
        None, description="Device memory for weights, caches and work, such as 4GB. Default: the weights plus 2GB."
    )
    step_tokens: int = Field(4096, ge=64, description="Tokens in one step, which is also the largest frame.")
    golden_interval: PositiveFloat = Field(60, description="Seconds between golden checks.")
    max_step_seconds: PositiveFloat = Field(900, description="A step that takes longer means a stuck worker.")
    max_task_chars: PositiveInt = Field(4000, description="Length of a task.")
    max_queued_tokens: PositiveInt = Field(1_000_000, description="Waiting work past which requests get a 429.")


class ServerSettings(EngineSettings):
    host: str = Field("127.0.0.1", description="Any address but loopback needs --api-key or --no-auth.")
    port: int = Field(8000, ge=0, le=65535, description="0 picks a free one.")
    api_key: str | None = Field(None, min_length=1, repr=False, description="The Bearer key that clients must send.")
    no_auth: bool = Field(False, description="Serve beyond loopback without a key.")
    max_upload_bytes: ByteSize = Field(ByteSize(2 * 10**9), description="Size of one request.")
    max_streams: PositiveInt = Field(64, description="Streams open at once.")
    max_stream_frames: PositiveInt = Field(50_000, description="Frames in one stream.")
    max_stream_bytes: ByteSize = Field(ByteSize(12 * 10**9), description="Disk that one stream's frames may take.")
    stream_idle_seconds: PositiveFloat = Field(300, description="A stream that is silent for this long is closed.")
