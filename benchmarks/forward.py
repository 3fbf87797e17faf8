"""The forward alone, against the reference path, the fastest transformers and the matmul limit."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import inputs
from benchmarks.baselines import Transformers, matmul_rate, operations
from benchmarks.driver import Driver, Request, driven
from benchmarks.generate import write_configuration
from benchmarks.measure import HEADWAY, Bench, Row
from headway.media.frames import Size
from headway.media.sampling import context_indices
from headway.models.family import Query
from headway.models.prompt import Prompt
from headway.schema import Mode, ProgressOptions

SMALL = (256, 256)
BATCH = 32
"""Of prefix steps for transformers, as LeRobot runs them."""


class Workload(NamedTuple):
    clips: int
    frames: int
    size: Size
    mode: Mode = "sequence"

    def fresh(self) -> list[Request]:
        return [(inputs.task(), inputs.frames(self.frames, self.size)) for _ in range(self.clips)]

    def prompts(self, driver: Driver) -> list[Prompt]:
        requests = self.fresh()
        if self.mode == "prefix":
            steps = [context_indices(step, 4, "down") for step in range(self.frames)]
            requests = [(task, [frames[at] for at in seen]) for task, frames in requests for seen in steps]
        return [prompt for task, frames in requests for prompt in driver.served.family.prompts(Query(task), frames)]

    def batches(self, driver: Driver) -> list[list[Prompt]]:
        prompts = self.prompts(driver)
        return [prompts[at : at + BATCH] for at in range(0, len(prompts), BATCH)]


ONE_CLIP = "10 frames of 256x256"
WORKLOADS = {
    ONE_CLIP: Workload(1, 10, SMALL),
    "16 such clips at once": Workload(16, 10, SMALL),
    "10 frames of 480x640": Workload(1, 10, (480, 640)),
    "`prefix` mode, 256 steps": Workload(1, 256, SMALL, "prefix"),
}


@torch.no_grad()
def _profile(bench: Bench, driver: Driver, prompts: Sequence[Prompt]) -> dict[str, float]:
    """Milliseconds by kernel. The profiler sees only its own thread, so the idle worker's runner is driven here."""
    lane = driver.served.lane
    with profile(activities=[ProfilerActivity.CUDA if bench.gpu else ProfilerActivity.CPU]) as profiler:
        lane.runner.run_now([prompts])
    lane.scheduler.restart([])  # Its pools have been overwritten.
    spent = {
        x.key[:80]: x.self_device_time_total if bench.gpu else x.self_cpu_time_total for x in profiler.key_averages()
    }
    return {name: round(spent[name] / 1000, 2) for name in sorted(spent, key=lambda name: -spent[name])[:10]}


def _tenth_frame(bench: Bench, driver: Driver) -> float:
    options = ProgressOptions(mode="sequence")

    def nine_sent() -> Request:
        ((task, frames),) = WORKLOADS[ONE_CLIP].fresh()
        driver.score([(task, frames[:9])])
        return task, frames

    return bench.milliseconds(
        nine_sent, lambda sent: driver.loop.run(driver.session(sent[0]).steps(sent[1], range(9, 10), options))
    )


def _vllm(bench: Bench, python: Path) -> dict[str, float]:
    request = {
        "checkpoint": str(write_configuration(bench.scratch / "vllm", bench.shape, nf4=False)),
        "workloads": {name: (w.clips, w.frames, *w.size) for name, w in WORKLOADS.items() if w.mode == "sequence"},
        "repeats": bench.repeats,
    }
    command = [str(python), "-P", str(Path(__file__).with_name("vllm_peer.py"))]
    done = subprocess.run(command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def rows(bench: Bench, compiled: bool, vllm: Path | None) -> Iterator[Row]:
    found = {name: Row(name) for name in WORKLOADS}
    for name, milliseconds in _vllm(bench, vllm).items() if vllm else ():
        found[name].values["vLLM"] = milliseconds
    with driven(bench) as driver:
        model = driver.served.model
        reference, fastest = Transformers(bench, model, fastest=False), Transformers(bench, model, fastest=True)
        rate = matmul_rate(bench, driver.served.lane.runner.ops.matmul)
        for name, work in WORKLOADS.items():
            row, long = found[name], name != ONE_CLIP
            row.values[HEADWAY] = bench.milliseconds(work.fresh, partial(driver.score, mode=work.mode), long)
            row.values["transformers"] = fastest.milliseconds(partial(work.batches, driver), long)
            if work.mode == "sequence":
                row.values["matmul limit"] = sum(operations(model, prompt) for prompt in work.prompts(driver)) / rate
                row.notes["profile"] = _profile(bench, driver, work.prompts(driver))
        one = found[ONE_CLIP]
        one.values["reference path"] = reference.milliseconds(partial(WORKLOADS[ONE_CLIP].batches, driver))
        one.notes |= {"matmul TFLOP/s": rate / 1e9, "weights GB": model.device_bytes / 1e9}
        if compiled:
            fastest.compile()
            for name in WORKLOADS if bench.gpu else [ONE_CLIP]:  # A run that is not repeated would time the compiler.
                milliseconds = fastest.milliseconds(partial(WORKLOADS[name].batches, driver))
                found[name].values["transformers, compiled"] = milliseconds
        yield from found.values()
        rescoring = {"reference path, all ten": one.values["reference path"]}
        yield Row("the tenth frame of a `sequence` stream", {HEADWAY: _tenth_frame(bench, driver)} | rescoring)
        same = WORKLOADS[ONE_CLIP].fresh()
        yield Row(f"{ONE_CLIP}, sent before (cached)", {HEADWAY: bench.milliseconds(lambda: same, driver.score)})
