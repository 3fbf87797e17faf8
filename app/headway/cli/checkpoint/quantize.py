"""headway checkpoint quantize."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headway.cli._flags import json_option
from headway.cli.checkpoint._common import existing_file, finish, mmproj_option, size, table
from headway.config.conventions import MIN_WEIGHTS, path_or_hub_id

if TYPE_CHECKING:
    from headway.toolbox.quantizing import Quantized

MATTERS = 0.03


def _lines(found: "Quantized", out: Path, golden: Path, worst: float) -> Iterator[str]:
    import yaml

    yield f"Packed {found.packed_layers} layers: {size(found.bytes_before)} became {size(found.bytes_after)}."
    for name, shift in found.shift.items():
        yield from ("", f"{name} moved by at most {shift.max:.3f}, and by {shift.mean:.3f} on average")
        series = {"  source": shift.before, "  NF4": shift.after}
        yield from table([(label, *(f"{x:.3f}" for x in values)) for label, values in series.items()])
    if worst >= MATTERS:
        yield from ("", f"A shift of {MATTERS} can change a verdict. Check your thresholds, or raise --min-weights.")
    entry = {"family": found.family, "source": str(out), "golden": str(golden)}
    yield from ("", "In models.yaml:", "")
    yield yaml.safe_dump({"models": {"nf4": entry}}, sort_keys=False, allow_unicode=True, width=math.inf).rstrip()


@click.command()
@click.argument("source")
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--adapter", metavar="FOLDER", help="A LoRA adapter to merge first.")
@click.option("--heads", metavar="FILE", help="Reward heads to use in place of the source's.")
@click.option("--base", metavar="FOLDER", help="Where the tokenizer and processor are, if the source has none.")
@click.option("--family", help="The family that will serve it. Default: robometer or goal, by the checkpoint.")
@click.option(
    "--min-weights",
    type=click.IntRange(1),
    default=MIN_WEIGHTS,
    show_default=True,
    help="Pack Linears this large or more.",
)
@click.option("--video", type=existing_file, help="Measure the shift on this clip. The golden file stores it.")
@click.option("--task", help="The clip's task.")
@click.option("--max-shift", type=click.FloatRange(0), help="Exit 1 if a score moves by more. OUT is still written.")
@click.option("--force", is_flag=True, help="Replace OUT if it is a checkpoint that this command wrote.")
@mmproj_option
@json_option
def quantize(
    source: str,
    out: Path,
    family: str | None,
    min_weights: int,
    video: Path | None,
    task: str | None,
    max_shift: float | None,
    force: bool,
    mmproj: Path | None,
    as_json: bool,
    **others: str | None,
) -> None:
    """Write a self-contained NF4 checkpoint with a golden file, and report how far the series moved."""
    from headway.config.models import ModelSpec
    from headway.toolbox import quantizing
    from headway.toolbox.opening import Checkpoint

    spec = ModelSpec.model_validate(
        {name: path_or_hub_id(where) for name, where in others.items() if where}
        | {
            "source": path_or_hub_id(source),
            "family": family or quantizing.family_of(Checkpoint.open(source, mmproj), bool(others["heads"])),
            "mmproj": mmproj,
            "quantize": "nf4",
            "quantize_min_weights": min_weights,
        }
    )
    found = quantizing.quantize(spec, out, force, video, task, partial(click.echo, err=True))
    out, worst = out.resolve(), max(shift.max for shift in found.shift.values())
    golden = out / quantizing.GOLDEN
    report = vars(found) | {"out": out, "golden": golden, "max_shift": worst}
    finish(as_json, report, _lines(found, out, golden, worst), max_shift is None or worst <= max_shift)
