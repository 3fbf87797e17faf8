"""Prometheus metrics. No label comes from a request."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from opentelemetry import trace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from headway.engine.served import Served
from headway.engine.service import Engine
from headway.schema import Timings
from headway.server.admission import Admission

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
        weights = InfoMetricFamily("headway_model", "The weights that a model has loaded.")
        for served in models:
            if served.opened:
                weights.add_metric([], served.provenance().model_dump(mode="json"))
        yield weights
        budget = GaugeMetricFamily("headway_memory_budget_bytes", "What may be allocated.", labels=["device"])
        for worker in {served.worker for served in models}:
            if total := worker.budget or self.engine.settings.memory:
                budget.add_metric([worker.name], total)
        yield budget
        for name, measure in VRAM.items():
            gauge = GaugeMetricFamily(
                f"headway_vram_{name}_bytes", f"GPU memory: {name}. 0 on a CPU.", labels=["device"]
            )
            for device in {served.device for served in models}:
                used = device.type == "cuda" and any(m.opened for m in models if m.device == device)
                gauge.add_metric([str(device)], measure(device) if used else 0)
            yield gauge


@dataclass
class Usage:
    """The successful requests and stream frames of one device."""

    total_requests: int = 0
    total_processing_time: float = 0.0
    last_used: float | None = None


class Metrics:
    def __init__(self, engine: Engine, admission: Admission) -> None:
        self._engine = engine
        self.usage: defaultdict[torch.device, Usage] = defaultdict(Usage)
        self.registry = registry = CollectorRegistry()
        self._stages = Histogram(
            "headway_stage_seconds", "Latency by stage.", ["model", "stage"], buckets=SECONDS, registry=registry
        )
        self._requests = Counter("headway_requests", "Requests and streams.", ["route", "status"], registry=registry)
        for name, text, read in (
            ("open_requests", "Requests being read, decoded or scored.", lambda: admission.requests),
            ("open_streams", "Streams that are open.", lambda: admission.streams),
            ("upload_bytes", "Held by the uploads of open requests.", lambda: admission.upload_bytes),
        ):
            Gauge(f"headway_{name}", text, registry=registry).set_function(read)
        registry.register(_EngineCollector(engine))
        ProcessCollector(registry=registry)

    def observe(self, model: str, timings: Timings) -> None:
        for stage, milliseconds in timings:
            self._stages.labels(model, stage.removesuffix("_ms")).observe(milliseconds / 1000)
        facts = {"model": model, **dict(timings)}
        trace.get_current_span().set_attributes({f"headway.{name}": value for name, value in facts.items()})
        usage = self.usage[self._engine.served(model).device]
        usage.total_requests += 1
        usage.total_processing_time += timings.total_ms / 1000
        usage.last_used = time.time()

    def count(self, route: str, status: int) -> None:
        self._requests.labels(route, status).inc()
