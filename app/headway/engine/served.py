"""One model as requests meet it: loading, ready or failed."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from headway.config.models import ModelSpec
from headway.engine.check import Check, Verdict
from headway.engine.golden import Case
from headway.engine.jobs import Job, Ticket
from headway.engine.worker import Lane, Worker
from headway.errors import HeadwayError, ScoringError, Unavailable
from headway.models.families import FAMILIES
from headway.models.family import Family, Scores
from headway.models.loading import Model
from headway.models.prompt import Floats, Prompt
from headway.schema import ModelHealth, ModelInfo, Provenance

log = logging.getLogger(__name__)


def _without_folders(text: str) -> str:
    """Anyone may read a model's state, so only the log says where the server keeps its files."""
    return re.sub(r"(?<![\w:/.>|])/(?:[^/\s]+/)+", "", text)


class Served:
    lane: Lane
    check: Check
    """Both are set by `open`."""

    def __init__(self, name: str, spec: ModelSpec, device: torch.device, worker: Worker) -> None:
        self.name, self.spec, self.device, self.worker = name, spec, device, worker
        automatic = torch.bfloat16 if device.type == "cuda" else torch.float32
        self.dtype: torch.dtype = automatic if spec.dtype == "auto" else getattr(torch, spec.dtype)
        self.kind = FAMILIES[spec.family]
        self.began = time.monotonic()
        self.load_seconds: float | None = None
        self.verdict: Verdict | None = None
        self.opened = False
        self.settled = asyncio.Event()
        """Set when it is first ready, or has failed."""
        self._loop, self._loaded = asyncio.get_running_loop(), asyncio.Event()
        self._doing = "waiting to load"
        self._failure: str | None = None
        self._jobs: set[Job] = set()
        self._epoch = b""

    # The worker's thread calls these three.

    def report(self, doing: str) -> None:
        self._doing = _without_folders(doing)
        log.info("%s: %s", self.name, doing)

    def fail(self, reason: str) -> None:
        if not self._failure:
            self._failure = _without_folders(reason)
            log.error("%s failed to load. %s", self.name, reason)
            self._announce()

    def open(self, lane: Lane, check: Check) -> None:
        self.lane, self.check, self.opened = lane, check, True
        self.report("checking the golden series")
        self._announce()

    def _announce(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._loaded.set)

    @property
    def model(self) -> Model:
        return self.check.model

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def failure(self) -> str | None:
        return self._failure or self.worker.fault or (self.verdict.failure if self.verdict else None)

    @property
    def queued_tokens(self) -> int:
        return sum(job.waiting_tokens for job in self._jobs.copy())

    def health(self) -> ModelHealth:
        golden = self.verdict.status() if self.verdict else None
        if failure := self.failure:
            return ModelHealth(state="failed", detail=failure, golden=golden)
        return ModelHealth(
            state="ready" if golden else "loading", detail=None if golden else self._doing, golden=golden
        )

    @property
    def _dtype(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def provenance(self) -> Provenance:
        model = self.model
        return Provenance(model=self.name, revision=model.revision, quantization=model.quantization, dtype=self._dtype)

    def info(self, default: bool) -> ModelInfo:
        info = ModelInfo(
            **dict(self.health()),
            name=self.name,
            default=default,
            family=self.spec.family,
            needs=list(self.kind.needs),
            has_success=self.kind.has_success,
            depends_on_later_frames=self.kind.curve != "causal",
            device=str(self.device),
            dtype=self._dtype,
        )
        if self.opened:
            info.revision, info.quantization = self.model.revision, self.model.quantization
            info.weight_bytes, info.max_tokens = self.model.device_bytes, self.lane.scheduler.capacity.slots
        return info

    def require_ready(self) -> None:
        if failure := self.failure:
            code = "golden_failed" if self.verdict and failure == self.verdict.failure else "model_failed"
            raise Unavailable(f"Model '{self.name}' is out of service. {failure}", code)
        if not self.verdict:
            raise Unavailable(f"Model '{self.name}' is not ready yet: {self._doing}. Try again.", "model_loading")

    async def run(self, ticket: Ticket, prompts: Sequence[Prompt]) -> list[list[Floats]]:
        """Run a client's prompts. Nothing is returned from a model that failed its check meanwhile."""
        self.require_ready()
        results = await self._run(ticket, prompts)
        self.require_ready()
        return results

    async def _run(self, ticket: Ticket, prompts: Sequence[Prompt]) -> list[list[Floats]]:
        job = Job(prompts, list(map(self.lane.scheduler.fitted, prompts)), ticket, self._epoch)
        self.worker.submit(self.lane, job)
        self._jobs.add(job)
        try:
            results = await asyncio.wrap_future(job.future)
        finally:
            self._jobs.discard(job)
        if not all(np.isfinite(row).all() for row in {id(row): row for rows in results for row in rows}.values()):
            self._forget()
            raise ScoringError("The model gave NaN or infinity, so there is no score.", "not_finite")
        return results

    def _forget(self) -> None:
        """Make all that is cached unreachable, since a fault may have computed it."""
        self._epoch = os.urandom(16)

    async def uncached(self, case: Case) -> Scores:
        """A golden case through the serving path, with the caches bypassed."""
        query, frames = await asyncio.to_thread(case.request, self.family)
        # In bfloat16 on a CPU, batch-mates would move the series by more than the check allows.
        alone = self.device.type == "cpu" and self.dtype != torch.float32
        return await self.family.golden(partial(self._run, Ticket(os.urandom(16), alone)), query, frames)

    async def watch(self, interval: float) -> None:
        """Check the golden series once the model is loaded, and then for ever."""
        await self._loaded.wait()
        while self.opened:
            began, before = time.monotonic(), self.verdict
            try:
                verdict = await asyncio.to_thread(self.check.judge, await self.uncached(self.check.golden.case))
            except Exception as error:
                verdict = self.check.failed(error.detail if isinstance(error, HeadwayError) else repr(error))
            if verdict.failure or (before and before.failure):
                self._forget()
            self.verdict, self.load_seconds = verdict, self.load_seconds or time.monotonic() - self.began
            if verdict.failure:
                log.error("%s: %s", self.name, verdict.failure)
            elif not before or before.failure:
                log.info("%s: ready (%s golden check, error %.2g)", self.name, verdict.kind, verdict.error)
            self.settled.set()
            await asyncio.sleep(max(interval, 20 * (time.monotonic() - began)))
        self.settled.set()
