"""Peak GPU memory with the memory setting as low as a request allows. Each is measured in a process of its own."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks.driver import driven
from benchmarks.forward import SMALL, Workload
from benchmarks.measure import HEADWAY, Bench, Row

SETTINGS = {Workload(1, 10, SMALL): 3_000_000_000, Workload(1, 16, (480, 640)): 4_200_000_000}


def _peaks(bench: Bench, work: Workload, memory: int) -> tuple[int, int]:
    with driven(bench, memory) as driver:
        driver.score(work.fresh())
        return torch.cuda.max_memory_allocated(bench.device), torch.cuda.memory_reserved(bench.device)


def rows(bench: Bench) -> Iterator[Row]:
    for work, memory in SETTINGS.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            allocated, reserved = pool.submit(_peaks, bench, work, memory).result()
        name = f"peak VRAM allocated, {work.frames} frames of {work.size[0]}x{work.size[1]}"
        yield Row(name, {HEADWAY: allocated / 1e9, "--memory": memory / 1e9, "reserved": reserved / 1e9}, "GB")
