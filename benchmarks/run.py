"""Run Headway and its baselines on one machine, in one run: `python -m benchmarks.run`."""

import json
import os
import platform
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path

import click
import torch

from benchmarks import forward, vram
from benchmarks.generate import SHAPES, generate
from benchmarks.measure import Bench, Row

PARTS = ("forward", "vram", "families", "decoding", "serving", "interfaces", "commands", "labelling", "checkpoints")


def _hardware(bench: Bench) -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    host = f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores"
    return f"{torch.cuda.get_device_name(bench.device)} with {host}" if bench.gpu else host


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results", show_default=True)
@click.option("--device", help="Default: cuda where there is one.")
@click.option("--shape", type=click.Choice(list(SHAPES)), help="Default: full on a GPU, and small on a CPU.")
@click.option("--dtype", type=click.Choice(["bfloat16", "float32"]), help="Default: as the server chooses.")
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Can be repeated.")
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
@click.option("--compile/--no-compile", "compiled", default=True, help="Also time transformers under torch.compile.")
@click.option("--vllm", type=click.Path(exists=True, path_type=Path), help="The python of an environment with vLLM.")
def main(
    out: Path,
    device: str | None,
    shape: str | None,
    dtype: str | None,
    only: tuple[str, ...],
    repeats: int,
    compiled: bool,
    vllm: Path | None,
) -> None:
    """Write results.json and results.png into OUT, and print the rows as Markdown."""
    place = torch.device(device or ("cuda:0" if torch.cuda.is_available() else "cpu"))
    gpu = place.type == "cuda"
    shape, dtype = shape or ("full" if gpu else "small"), dtype or ("bfloat16" if gpu else "float32")
    torch._dynamo.config.recompile_limit = 64  # Each workload's shapes get their own compiled layers.
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = generate(Path(scratch, "checkpoint"), SHAPES[shape])
        bench = Bench(checkpoint, place, getattr(torch, dtype), repeats, Path(scratch), SHAPES[shape])

        def part(name: str) -> Iterator[Row]:
            if name == "forward":
                yield from forward.rows(bench, compiled, vllm)
            elif name == "vram":
                yield from vram.rows(bench) if gpu else ()
            else:  # These need the server's packages, which the first two do without.
                yield from import_module(f"benchmarks.{name}").rows(bench)

        title, rows = f"{shape} shape in {dtype} on {_hardware(bench)}", []
        versions = {name: metadata.version(name) for name in ("torch", "transformers", "bitsandbytes")}
        about = {"title": title, "arguments": shlex.join(sys.argv[1:]), "versions": versions}
        click.echo(f"{title}; {versions}\n\n| | Headway | others (times Headway's) |\n|---|---|---|")
        for row in (row for name in only or PARTS for row in part(name)):
            rows.append(row)
            click.echo(row.line())
            (out / "results.json").write_text(json.dumps(about | {"rows": [asdict(row) for row in rows]}, indent=1))
    from benchmarks.plot import draw

    draw(rows, title, out / "results.png")


if __name__ == "__main__":
    main()
