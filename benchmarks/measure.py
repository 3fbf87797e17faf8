"""What a benchmark run is made of: its setting, its rows, and how one thing is timed."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
import yaml

from benchmarks.generate import SHAPES, Shape, generate
from headway.config.models import ModelSpec

T = TypeVar("T")
HEADWAY = "Headway"


@dataclass(frozen=True)
class Bench:
    checkpoint: Path
    device: torch.device
    dtype: torch.dtype
    repeats: int
    scratch: Path
    shape: Shape

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    def quick(self) -> "Bench":
        """With a model about as quick as the 4B is on a GPU, so that a slow forward cannot hide the work around it."""
        if self.gpu:
            return self
        scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        return replace(
            self, checkpoint=generate(scratch / "tiny", SHAPES["tiny"]), scratch=scratch, shape=SHAPES["tiny"]
        )

    def model(self, **keys: Any) -> dict[str, Any]:
        dtype = str(self.dtype).removeprefix("torch.")
        # Random weights amplify rounding more than trained ones, and speed is what is measured here.
        own = {"family": "robometer", "source": str(self.checkpoint), "device": str(self.device), "dtype": dtype}
        return own | {"golden_tolerance": 0.12} | keys

    def spec(self, **keys: Any) -> ModelSpec:
        return ModelSpec.model_validate(self.model(**keys))

    def config(self, **keys: Any) -> Path:
        path = self.scratch / "models.yaml"
        path.write_text(yaml.safe_dump({"models": {"bench": self.model(**keys)}}))
        return path

    def milliseconds(self, fresh: Callable[[], T], run: Callable[[T], object], long: bool = False) -> float:
        """The median time of `run` on new input each time, after one run to warm up. Making the input is not timed.

        On a CPU, `long` work takes many seconds, and is run once.
        """
        times = []
        for _ in range(1 if long and not self.gpu else 1 + self.repeats):
            given = fresh()
            self._wait()
            began = time.perf_counter()
            run(given)
            self._wait()
            times.append(1000 * (time.perf_counter() - began))
        return statistics.median(times[1:] or times)

    def _wait(self) -> None:
        if self.gpu:
            torch.cuda.synchronize(self.device)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    """Of one run."""
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Row:
    name: str
    values: dict[str, float] = field(default_factory=dict)
    """Headway's, and those that it is compared with. Lower is better."""
    unit: str = "ms"
    notes: dict[str, Any] = field(default_factory=dict)

    def line(self) -> str:
        own = self.values[HEADWAY]
        others = [
            f"{name} {figure(value)} ({value / own:.2f}x)" for name, value in self.values.items() if name != HEADWAY
        ]
        return f"| {self.name} | {figure(own)} {self.unit} | {'; '.join(others)} |"
