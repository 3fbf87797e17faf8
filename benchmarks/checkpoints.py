"""The `checkpoint` commands, each as a whole process, on a tiny model and on the benchmark's.

A floor is a process that only imports the libraries, plus each piece of required work timed by itself.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.generate import SHAPES, Shape, generate
from benchmarks.measure import HEADWAY, Bench, Row, seconds
from headway.checkpoint.bnb import Bnb4Bit, bitsandbytes
from headway.checkpoint.control import ControlVector
from headway.checkpoint.quantize import choose
from headway.checkpoint.weights import decoded
from headway.config.conventions import MIN_WEIGHTS
from headway.config.models import ModelSpec
from headway.engine.golden import default_case
from headway.kernels.torch_ops import TorchOps
from headway.models.loading import load, open_family
from headway.toolbox.opening import Checkpoint
from headway.toolbox.streaming import score, streamed
from headway.toolbox.values import pieces

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
METER = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
seconds = time.perf_counter() - began
print(json.dumps({"s": seconds, "CPU s": used.ru_utime + used.ru_stime, "peak MB": used.ru_maxrss * 1024 / 1e6}))
"""
REFERENCE_IMPORTS = (
    "import os, sys; sys.modules['kernels'] = None; os.environ['TORCHDYNAMO_DISABLE'] = '1'; "
    "import bitsandbytes, transformers.models.qwen3_vl.modeling_qwen3_vl"
)


def _python(repeats: int, *arguments: object) -> dict[str, float]:
    """The medians of some runs. Bytecode is kept between them, as an installed package has it."""
    line, env = [sys.executable, "-c", METER, *map(str, arguments)], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    runs = [json.loads(subprocess.run(line, env=env, check=True, capture_output=True).stdout) for _ in range(repeats)]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def _read(*folders: Path) -> None:
    buffer = bytearray(2**18)
    for path in (path for folder in folders for path in folder.glob("*.safetensors")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _decode(*folders: Path) -> None:
    for entry in (entry for folder in folders for entry in Checkpoint.open(str(folder)).stored.values()):
        for _ in pieces(entry):
            pass


@torch.no_grad()
def _quantizing(plain: Path, packed: Path, min_weights: int, cache: Path) -> dict[str, float]:
    """What `quantize` must do: pack, score before and after, and hold the result to the reference path."""
    bitsandbytes()
    (_, family), case = open_family(ModelSpec(family="robometer", source=plain)), default_case()
    entries = family.entries()
    matrices = (decoded(entries[name].load()) for name in choose(family.skeleton, entries, min_weights))
    packing = sum(seconds(partial(Bnb4Bit.quantize, matrix)) for matrix in matrices)
    before = seconds(partial(score, streamed(family, entries), case))
    spec, quiet = ModelSpec(family="robometer", source=packed), lambda _: None
    model = load(spec, TorchOps(), torch.device("cpu"), torch.float32, cache, quiet, quiet)
    return {
        "packing s": packing,
        "two forwards s": before + seconds(partial(score, model, case)),
        "reference forward s": seconds(partial(model.reference(), *case.request(model.family))),
    }


def _rows(bench: Bench, shape: Shape, plain: Path, packed: Path) -> Iterator[Row]:
    scratch = bench.scratch / f"checkpoints-{shape.hidden}"
    twin, vector = shutil.copytree(packed, scratch / "twin"), scratch / "vector.gguf"
    ControlVector("qwen3vl", {at: np.ones(shape.hidden, np.float32) for at in range(1, shape.layers)}).write(vector)
    size = f"{sum(path.stat().st_size for path in plain.iterdir()) / 1e6:,.0f} MB model"

    def row(name: str, arguments: list[object], imports: str, repeats: int, work: dict[str, float]) -> Row:
        own = _python(repeats, "-m", "headway", "checkpoint", name, *arguments)
        bare = _python(repeats, "-c", imports)
        floor = ", ".join(["imports", *(part.removesuffix(" s") for part in work)])
        values = {HEADWAY: own.pop("s"), floor: bare["s"] + sum(work.values())}
        notes = own | {f"imports {key}": value for key, value in bare.items()} | work
        return Row(f"`checkpoint {name}`, {size}, peak {own['peak MB']:,.0f} MB", values, "s", notes)

    light, often = "import click, numpy, safetensors", 1 + 2 * bench.repeats
    yield row("inspect", [packed], light, often, {})
    _read(packed, twin)  # Into the page cache.
    yield row("diff", [packed, twin], light, often, {"reading s": seconds(partial(_read, packed, twin))})
    scaled = [vector, "--scale", -0.5, "--out", scratch / "scaled.gguf", "--force"]
    yield row("vector", scaled, "import click, gguf", often, {})
    _read(plain)
    yield row("compare", [plain, packed], "import torch", 1, {"decoding s": seconds(partial(_decode, plain, packed))})
    least = MIN_WEIGHTS if shape == SHAPES["full"] else shape.hidden**2 // 2
    work = {"reading s": seconds(partial(_read, plain))} | _quantizing(plain, packed, least, scratch)
    yield row("quantize", [plain, scratch / "quantized", "--min-weights", least], REFERENCE_IMPORTS, 1, work)
    shutil.rmtree(scratch)


def rows(bench: Bench) -> Iterator[Row]:
    if (tiny := SHAPES["tiny"]) != bench.shape:
        plain, packed = (generate(bench.scratch / f"tiny-{nf4}", tiny, nf4=nf4) for nf4 in (False, True))
        yield from _rows(bench, tiny, plain, packed)
    yield from _rows(bench, bench.shape, generate(bench.scratch / "bf16", bench.shape, nf4=False), bench.checkpoint)
