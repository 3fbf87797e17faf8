"""Models loaded in the test's own process."""

import asyncio

import torch

from headway.config.models import ModelSpec
from headway.engine.jobs import Job, Ticket
from headway.engine.scheduler import Scheduler
from headway.kernels.torch_ops import TorchOps
from headway.media.frames import Frame
from headway.models.loading import load


def loaded(folder, cache, ops=None, device="cpu", dtype=torch.float32, family="robometer", **keys):
    spec = ModelSpec(family=family, source=folder, **keys)
    return load(spec, ops or TorchOps(), torch.device(device), dtype, cache, lambda doing: None, lambda nbytes: None)


def frames_of(array):
    return [Frame.of(pixels) for pixels in array]


@torch.no_grad()
def series(runner, capacity, query, frames, readouts=None):
    """Score a clip alone, starting with empty caches. Each job's results are added to `readouts`."""
    scheduler = Scheduler(runner.backbone, capacity)

    async def run(prompts):
        job = Job(prompts, [0] * len(prompts), Ticket())
        scheduler.add(job)
        while scheduler.waiting:
            runner.launch(scheduler.plan()).land()
        if readouts is not None:
            readouts.append(job.results)
        return job.results

    return asyncio.run(runner.family.series(run, query, frames))
