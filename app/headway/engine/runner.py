"""Computes the steps that the scheduler plans: eagerly on a CPU, and as CUDA graphs on a GPU."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from headway.engine.jobs import Job, Ticket
from headway.engine.memory import Capacity
from headway.engine.scheduler import Scheduler, Step
from headway.kernels.torch_ops import TorchOps
from headway.models.backbone import Batch, Pools
from headway.models.loading import Model
from headway.models.prompt import Floats, Prompt

if TYPE_CHECKING:
    from headway.engine.cuda import Cuda

Forward = Callable[[Batch], Tensor | None]


class Flight(NamedTuple):
    """A step that has been launched."""

    step: Step
    readout: Tensor | None = None
    event: torch.cuda.Event | None = None

    def landed(self) -> bool:
        return self.event is None or self.event.query()

    def land(self) -> None:
        """Wait for the device, and deliver the prompts that ended in this step."""
        if self.event is not None:
            self.event.synchronize()
        if self.readout is not None:
            for entry, row in zip(self.step.reads, self.readout.numpy(), strict=True):
                entry.readout = row.copy()
        for job, entries in self.step.completed:
            job.deliver([entry.readout for entry in entries if entry.readout is not None])


class _Graphs:
    """One stage as a graph for each rung of the ladder. They share their buffers, and padding is zeros."""

    def __init__(self, cuda: "Cuda", forward: Forward, blank: Callable[[int, int], Batch], capacity: Capacity) -> None:
        self.cuda, self.ladder = cuda, capacity.ladder
        whole = {name: x.to(cuda.device) for name, x in blank(capacity.step_tokens, capacity.table).items()}
        self.output = cuda.warm(partial(forward, whole))
        self.inputs, self.replays = {}, {}

        def work(inputs: Batch) -> None:
            if (result := forward(inputs)) is not None and self.output is not None:
                self.output[: len(result)] = result

        for rung in reversed(self.ladder):  # The largest first, so that the others fit in its memory.
            with torch.device("meta"):
                self.inputs[rung] = {name: whole[name][: len(x)] for name, x in blank(rung, capacity.table).items()}
            self.replays[rung] = cuda.capture(partial(work, self.inputs[rung]))

    def __call__(self, batch: Batch, cost: int) -> Tensor | None:
        rung = self.ladder[bisect_left(self.ladder, cost)]
        for name, tensor in self.cuda.upload(batch).items():
            buffer = self.inputs[rung][name]
            buffer[: len(tensor)] = tensor
            buffer[len(tensor) :].zero_()
        self.replays[rung]()
        return self.output


class Runner:
    def __init__(self, model: Model, ops: TorchOps, capacity: Capacity, cuda: "Cuda | None") -> None:
        self.family, self.backbone, self.ops, self.cuda = model.family, model.family.backbone, ops, cuda
        self.capacity = capacity
        (levels, width), (layers, heads, size) = self.backbone.footprint.features, self.backbone.footprint.states
        empty = partial(torch.empty, dtype=model.dtype, device=model.device)
        self.pools = Pools(
            empty(levels, 1 + capacity.feature_slots, width), empty(layers, 2, 1 + capacity.slots, heads, size)
        )
        self.graphs = cuda and (
            _Graphs(cuda, self._encode, self.backbone.frame_stage.blank, capacity),
            _Graphs(cuda, self._read, self.backbone.span_stage.blank, capacity),
        )

    def _encode(self, batch: Batch) -> None:
        self.backbone.frame_stage.forward(self.ops, self.pools, batch)

    def _read(self, batch: Batch) -> Tensor:
        hidden = self.backbone.span_stage.forward(self.ops, self.pools, batch)
        assert hidden is not None
        return self.family.readout(self.ops, hidden)

    def launch(self, step: Step, pad_to: int = 0) -> Flight:
        if not step.spans:
            return Flight(step)
        if step.pictures:
            batch = self.backbone.frame_stage.pack(step.pictures, self.ops.query_tile)
            if self.graphs:
                self.graphs[0](batch, max(step.frame_cost, pad_to))
            else:
                self._encode(batch)
        batch = self.backbone.span_stage.pack(step.spans, self.ops.query_tile)
        readout = self.graphs[1](batch, max(step.cost, pad_to)) if self.graphs else self._read(batch)
        assert readout is not None
        readout = readout[: len(step.reads)]
        return Flight(step, *self.cuda.download(readout)) if self.cuda else Flight(step, readout)

    def run_now(self, requests: Sequence[Sequence[Prompt]], budget: int = 0) -> list[list[list[Floats]]]:
        """Run requests together on this thread, sharing no cache entry. It overwrites the pools.

        With a `budget`, every step is cut and padded to that many tokens.
        """
        scheduler = Scheduler(self.backbone, self.capacity)
        jobs = [Job(x, list(map(scheduler.fitted, x)), Ticket(salt=b"%d" % at)) for at, x in enumerate(requests)]
        for job in jobs:
            scheduler.add(job)
        while scheduler.waiting:
            self.launch(scheduler.plan(budget), pad_to=budget).land()
        return [job.results for job in jobs]
