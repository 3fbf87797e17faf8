"""Prometheus metrics. No label comes from a request."""

from collections.abc import Callable, Iterator

import torch
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headway.engine.served import Served
from headway.engine.service import Engine
from headway.schema import Timings

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
GAUGES: dict[str, tuple[str, Callable[[Served], float | None]]] = {
    "model_ready": ("1 while the model serves.", lambda m: m.health().state == "ready"),
    "queued_tokens": ("Tokens that wait for the device.", lambda m: m.queued_tokens),
    "load_seconds": ("From the start of loading to the first verdict.", lambda m: m.load_seconds),
    "golden_passed": ("1 if the last golden check passed.", lambda m: not m.verdict.failure if m.verdict else None),
    "golden_error": (
        "The largest difference in the last golden check.",
        lambda m: m.verdict.error if m.verdict else None,
    ),
    "golden_age_seconds": ("Since the last golden check.", lambda m: m.verdict.status().age_s if m.verdict else None),
}
COUNTERS = {
    "frames_scored": "Values returned to clients.",
    "frames_encoded": "Frames run through the vision tower.",
    "tokens_computed": "Tokens run through the model.",
    "tokens_reused": "Tokens found in the cache.",
    "steps": "Batches run.",
}
VRAM = {
    "allocated": torch.cuda.memory_allocated,
    "reserved": torch.cuda.memory_reserved,
    "peak": torch.cuda.max_memory_allocated,
}


class _EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def collect(self) -> Iterator[Metric]:
        models = self.engine.models.values()
        for name, (text, read) in GAUGES.items():
            gauge = GaugeMetricFamily(f"headway_{name}", text, labels=["model"])
            for served in models:
                if (value := read(served)) is not None:
                    gauge.add_metric([served.name], float(value))
            yield gauge
        for name, text in COUNTERS.items():
            counter = CounterMetricFamily(f"headway_{name}", text, labels=["model"])
            for served in models:
                counter.add_metric([served.name], getattr(served.lane.scheduler.counters, name) if served.opened else 0)
            yield counter
        for name, measure in VRAM.items():
            gauge = GaugeMetricFamily(
                f"headway_vram_{name}_bytes", f"GPU memory: {name}. 0 on a CPU.", labels=["device"]
            )
            for device in {served.device for served in models}:
                used = device.type == "cuda" and any(m.opened for m in models if m.device == device)
                gauge.add_metric([str(device)], measure(device) if used else 0)
            yield gauge


class Metrics:
    def __init__(self, engine: Engine) -> None:
        self.registry = registry = CollectorRegistry()
        self._stages = Histogram(
            "headway_stage_seconds", "Latency by stage.", ["model", "stage"], buckets=SECONDS, registry=registry
        )
        self._requests = Counter("headway_requests", "Requests and streams.", ["route", "status"], registry=registry)
        registry.register(_EngineCollector(engine))
        ProcessCollector(registry=registry)

    def observe(self, model: str, timings: Timings) -> None:
        for stage, milliseconds in timings:
            self._stages.labels(model, stage.removesuffix("_ms")).observe(milliseconds / 1000)

    def count(self, route: str, status: int) -> None:
        self._requests.labels(route, status).inc()


class CountRequests:
    """Middleware that counts replies by route and status."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, watched)
        finally:
            if scope["type"] == "http":
                self.metrics.count(getattr(scope.get("route"), "path", "other"), status)
