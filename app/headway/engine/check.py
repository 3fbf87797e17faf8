"""The golden check of one model: what it must reproduce, and whether it last did."""

import hashlib
import json
import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from headway.config.models import ModelSpec
from headway.engine.golden import SAME_ENVIRONMENT, Golden, default_case, environment
from headway.errors import ConfigError, ScoringError
from headway.models.family import Scores
from headway.models.loading import Model, Report
from headway.schema import GoldenStatus

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    kind: Literal["recorded", "reference"]
    error: float | None
    tolerance: float
    failure: str | None
    at: float = field(default_factory=time.monotonic)

    def status(self) -> GoldenStatus:
        age = round(time.monotonic() - self.at, 3)
        return GoldenStatus(
            passed=not self.failure, kind=self.kind, error=self.error, tolerance=self.tolerance, age_s=age
        )


class Check:
    """Once a model has matched a series from elsewhere, it is also held to its own, which is far stricter."""

    def __init__(self, spec: ModelSpec, model: Model, cache: Path, report: Report) -> None:
        """Find the series to reproduce. With no file and none kept, that runs the reference path on the device."""
        self.spec, self.model, self.environment = spec, model, environment(model)
        self.kind: Literal["recorded", "reference"] = "recorded" if spec.golden else "reference"
        self._own: Golden | None = None
        self._to_keep: Path | None = None
        if spec.golden:
            self.golden, self._origin = Golden.read(spec.golden), "the recorded series"
            return
        kept = cache / "golden" / f"{self._identity()}.json"
        try:
            self.golden, self._origin = Golden.read(kept), f"the series kept in the cache as golden/{kept.name}"
        except ConfigError:
            report("running the reference path")
            self.golden, self._origin, self._to_keep = self._reference(), "the reference path", kept

    def _identity(self) -> str:
        """A digest of all that the reference path vouched for."""
        family, case = self.model.family, default_case()
        words = [(part.before, part.after) for prompt in family.prompts(*case.request(family)) for part in prompt]
        facts = [self.model.digest, self.environment, case.clip.digest, words, self.spec.golden_tolerance]
        return hashlib.sha256(json.dumps([*facts, family.config.model_dump()]).encode()).hexdigest()[:24]

    def _reference(self) -> Golden:
        scores = self.model.reference()(*default_case().request(self.model.family))
        if not np.isfinite(scores.logits).all():
            raise ScoringError("The reference path gives NaN or infinity on these weights, so they are damaged.")
        return Golden.of(default_case(), scores, self.model.digest, environment={})

    def _tolerance(self, golden: Golden) -> float:
        same = golden.environment == self.environment
        return min(SAME_ENVIRONMENT, self.spec.golden_tolerance) if same else self.spec.golden_tolerance

    def failed(self, reason: str) -> Verdict:
        return Verdict(self.kind, None, self._tolerance(self.golden), f"The golden check could not run: {reason}")

    def _compare(self, scores: Scores, golden: Golden, origin: str) -> Verdict:
        (error, series, frame), tolerance, faults = golden.difference(scores), self._tolerance(golden), []
        if error is None:
            faults.append(f"{series} has another shape than in {origin}, which is from another family")
        elif error > tolerance:
            faults.append(
                f"{series} at frame {frame} is {error:.3g} from {origin}, past the tolerance of {tolerance:g}"
            )
        if golden.weights != self.model.digest:
            faults.append(
                f"the weights (digest {self.model.digest[:12]}) are not those that were recorded "
                f"({golden.weights[:12]}). If the change is meant, run `headway golden record`"
            )
        failure = f"The golden check failed: {', and '.join(faults)}." if faults else None
        return Verdict(self.kind, error, tolerance, failure)

    def judge(self, scores: Scores) -> Verdict:
        verdict = self._compare(scores, self.golden, self._origin)
        if verdict.failure:
            return verdict
        if self._own is None:
            self._own = Golden.of(self.golden.case, scores, self.model.digest, self.environment)
            self._keep(self._own)
        drift = self._compare(scores, self._own, "its value at start-up")
        return drift if drift.failure else verdict

    def _keep(self, golden: Golden) -> None:
        try:
            if self._to_keep:
                golden.write(self._to_keep)
        except OSError as error:
            log.warning("The next start will run the reference path again, since %s", error)
