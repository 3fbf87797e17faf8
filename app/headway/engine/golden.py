"""Golden files: a clip, and the series that a model must keep giving for it."""

import base64
import hashlib
import io
import json
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from headway.checkpoint.atomic import staged
from headway.config.models import ASSETS
from headway.errors import ConfigError
from headway.media.frames import Frame, Pixels
from headway.media.resize import resize
from headway.models.family import Family, Query, Scores
from headway.models.loading import Model
from headway.schema import explain

FORMAT = 1
SAME_ENVIRONMENT = 1e-3
DEFAULT_TASK = "put the red block in the bowl"


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class StoredClip(_Part):
    digest: str
    """sha256 of the RGB bytes."""
    frames: PositiveInt
    png: str
    """The frames one above the other, in base64."""

    @classmethod
    def of(cls, frames: Pixels) -> Self:
        file = io.BytesIO()
        Image.fromarray(np.concatenate(frames)).save(file, "PNG")
        return cls(digest=_digest(frames), frames=len(frames), png=base64.b64encode(file.getvalue()).decode())

    def pixels(self) -> Pixels:
        frames = _unstack(base64.b64decode(self.png), self.frames)
        if _digest(frames) != self.digest:
            raise ValueError("its clip does not match the clip's digest")
        return frames


class Settings(_Part):
    mode: Literal["sequence"] = "sequence"
    max_pixels: PositiveInt = 307_200


class Case(_Part):
    """What is scored."""

    task: str
    settings: Settings
    clip: StoredClip
    goal: StoredClip | None = None
    """The clip's last frame if absent."""

    def request(self, family: Family, max_pixels: int | None = None) -> tuple[Query, list[Frame]]:
        pixels = self.clip.pixels()
        size = family.sizing(max_pixels or self.settings.max_pixels)(pixels.shape[1:3])
        goal, *frames = (Frame.of(resize(x, size)) for x in ((self.goal or self.clip).pixels()[-1], *pixels))
        return Query(self.task, goal), frames


class Golden(_Part):
    version: Literal[1] = 1
    weights: str
    environment: dict[str, str]
    progress: list[float]
    success: list[float] | None
    logits: list[list[float]]
    case: Case

    @classmethod
    def of(cls, case: Case, scores: Scores, weights: str, environment: dict[str, str]) -> Self:
        series = {name: None if values is None else values.tolist() for name, values in scores._asdict().items()}
        return cls.model_validate({"weights": weights, "environment": environment, "case": case, **series})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            document = json.loads(path.read_bytes())
            if isinstance(document, dict) and document.get("version") != FORMAT:
                raise ValueError(f"its version is {document.get('version')!r:.20}, and this Headway reads {FORMAT}")
            golden = cls.model_validate(document)
            for clip in filter(None, (golden.case.clip, golden.case.goal)):
                clip.pixels()
        except FileNotFoundError:
            raise ConfigError(f"The golden file {path} does not exist. Run `headway golden record`.") from None
        except (OSError, ValueError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise ConfigError(f"The golden file {path} cannot be used: {cause}.") from None
        return golden

    def write(self, path: Path) -> None:
        with staged(path) as draft:
            draft.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def difference(self, scores: Scores) -> "Difference":
        """The largest one. Logits count relative to their largest magnitude."""
        worst = Difference(0.0, "progress", 0)
        for name, found in scores._asdict().items():
            wanted = getattr(self, name)
            if np.shape(wanted) != np.shape(found):
                return Difference(None, name, 0)
            if found is not None:
                scale = max(np.abs(wanted).max(), 1e-30) if name == "logits" else 1
                errors = np.abs(found - np.float32(wanted)).reshape(len(found), -1).max(1) / scale
                if errors.max() > (worst.error or 0):
                    worst = Difference(float(errors.max()), name, int(errors.argmax()))
        return worst


class Difference(NamedTuple):
    error: float | None
    """None if the two have different shapes."""
    series: str
    frame: int


def _digest(frames: Pixels) -> str:
    return hashlib.sha256(frames.tobytes()).hexdigest()


def _unstack(png: bytes, count: int) -> Pixels:
    image = np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))
    return image.reshape(count, -1, image.shape[1], 3)


@cache
def default_case() -> Case:
    clip = StoredClip.of(_unstack((ASSETS / "golden-clip.png").read_bytes(), 4))
    return Case(task=DEFAULT_TASK, settings=Settings(), clip=clip)


@cache
def _versions() -> dict[str, str]:
    package = Path(__file__).parent.parent
    maths = sorted(path for part in ("checkpoint", "kernels", "models") for path in (package / part).rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in maths)).hexdigest()[:12]
    return {"headway": f"{metadata.version('headway')}+{code}", "pillow": metadata.version("pillow")}


def environment(model: Model) -> dict[str, str]:
    """All that can change the last bits of a score."""
    found = _versions() | {"torch": str(torch.__version__), "dtype": str(model.dtype).removeprefix("torch.")}
    if model.device.type == "cuda":
        import triton

        return found | {"device": torch.cuda.get_device_name(model.device), "triton": triton.__version__}
    found["device"] = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    if model.dtype != torch.float32:  # How its sums are split shows in bfloat16, and hides in float32.
        found |= {"host": platform.node(), "threads": str(torch.get_num_threads())}
    return found
