"""Brings up the models of one device, on its worker's thread: weights, then memory, then graphs."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import torch

from headway.checkpoint.shelf import Shelf
from headway.config.settings import EngineSettings
from headway.engine import invariance, memory
from headway.engine.check import Check
from headway.engine.devices import unusable
from headway.engine.golden import default_case
from headway.engine.runner import Runner
from headway.engine.scheduler import Scheduler
from headway.engine.served import Served
from headway.engine.worker import Lane
from headway.errors import ConfigError, HeadwayError, HubUnreachable, ScoringError
from headway.kernels.torch_ops import TorchOps
from headway.media.cores import cores
from headway.models.loading import Model, Report, device_bytes, load

if TYPE_CHECKING:
    from headway.engine.cuda import Cuda

log = logging.getLogger(__name__)
_ONE_AT_A_TIME = threading.Lock()
"""cuBLAS settings and attention backends are global to the process."""
PROBE_PIXELS = 128 * 192


@contextmanager
def _fails(*models: Served) -> Iterator[None]:
    """A fault stops these models and no others."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, HeadwayError)
        if not known:
            log.exception("Unexpected error while loading")
        for served in models:
            served.fail(str(error) if known else f"{type(error).__name__}: {error}")


def backend(device: torch.device) -> tuple[TorchOps, "Cuda | None"]:
    # Torch counts the host's cores, and threads past a container's quota only wait for each other.
    torch.set_num_threads(cores(torch.get_num_threads()))
    if device.type == "cpu":
        return TorchOps(), None
    if reason := unusable(device):
        raise ConfigError(f"It cannot run, since {reason}. Change `device`, or set `optional: true` to skip the model.")
    from headway.engine.cuda import Cuda
    from headway.kernels.triton_ops import TritonOps

    return TritonOps(), Cuda(device)


def _admit(setting: int | None, held: int, wanted: int) -> None:
    if setting and held + wanted > setting:
        raise ConfigError(
            f"The weights take {memory.gigabytes(held + wanted)}, and --memory is {memory.gigabytes(setting)}."
        )


def _patiently(attempt: Callable[[], Model], seconds: float, report: Report) -> Model:
    """Outlast an outage of the hub, if it ends within `seconds` of its first sign."""
    deadline, pause = math.inf, 1.0
    while True:
        try:
            return attempt()
        except HubUnreachable as error:
            deadline = min(deadline, time.monotonic() + seconds)
            if time.monotonic() + pause > deadline:
                raise
            report(f"waiting {pause:.0f} s to ask the hub again. {error.detail.removesuffix('.')}")
        time.sleep(pause)
        pause = min(2 * pause, 30)


def _invariant_runner(model: Model, ops: TorchOps, capacity: memory.Capacity, cuda: "Cuda | None") -> Runner:
    runner = Runner(model, ops, capacity, cuda)
    if not cuda and model.dtype != torch.float32:
        return runner  # A CPU promises that in float32 only.
    query, frames = default_case().request(model.family, PROBE_PIXELS)
    spread = invariance.spread(runner, model.family.prompts(query, frames[:3]))
    if math.isnan(spread):
        raise ScoringError("The model gives NaN or infinity on the golden clip, so its weights are damaged.")
    if spread > (0 if cuda else invariance.CPU_TOLERANCE):
        raise ScoringError(f"On {model.device} an answer changes by {spread:.3g} with its batch-mates.")
    return runner


def checked_runner(model: Model, ops: TorchOps, capacity: memory.Capacity, cuda: "Cuda | None") -> Runner:
    """A runner whose answers have been seen not to depend on how work is batched or cut."""
    try:
        return _invariant_runner(model, ops, capacity, cuda)
    except (ScoringError, RuntimeError) as error:  # cuBLAS may also have no way to multiply without splitting.
        if not (cuda and model.dtype == torch.bfloat16 and (surer := ops.without_cublas())):
            raise
        log.warning("Trying Headway's own matmul in place of cuBLAS. %s", error)
    cuda.renew()
    return _invariant_runner(model, surer, capacity, cuda)


def bring_up(models: Sequence[Served], settings: EngineSettings) -> None:
    with _ONE_AT_A_TIME, _fails(*models):
        device = models[0].device
        ops, cuda = backend(device)
        loaded: dict[Served, Check] = {}
        shelf = Shelf()
        for served in models:
            with _fails(served):
                served.began = time.monotonic()
                admit = partial(_admit, settings.memory, device_bytes(check.model for check in loaded.values()))
                spec, cache, report = served.spec, settings.cache_dir, served.report
                attempt = partial(load, spec, ops, device, served.dtype, cache, report, admit, shelf)
                # No name holds the model, so that one whose check fails gives its memory back.
                loaded[served] = Check(spec, _patiently(attempt, settings.hub_retry_seconds, report), cache, report)
        if not loaded:
            return
        if cuda:
            cuda.renew()
        weights = [check.model for check in loaded.values()]
        total = models[0].worker.budget = memory.budget(settings.memory, device, device_bytes(weights))
        lanes = {}
        for (served, check), capacity in zip(
            loaded.items(), memory.divide(weights, total, settings.step_tokens), strict=True
        ):
            with _fails(served):
                served.report("capturing CUDA graphs" if cuda else "warming up")
                runner = checked_runner(check.model, ops, capacity, cuda)
                check.environment["ops"] = runner.ops.name
                lanes[served] = Lane(Scheduler(runner.backbone, capacity), runner)
        if cuda and settings.memory and (peak := torch.cuda.max_memory_allocated(device)) > settings.memory:
            raise ConfigError(
                f"Warming up took {memory.gigabytes(peak)}, past --memory {memory.gigabytes(settings.memory)}. "
                "Raise it, or lower --step-tokens."
            )
        for served, lane in lanes.items():
            served.open(lane, loaded[served])
