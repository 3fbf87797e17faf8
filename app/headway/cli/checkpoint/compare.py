"""headway checkpoint compare."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headway.cli._flags import json_option
from headway.cli.checkpoint._common import finish, mmproj_option, table, tensor_option

if TYPE_CHECKING:
    from headway.toolbox.comparison import Comparison, Measured

BAR, MOST_FAULTS, TOP_K = 24, 20, 2
PLOTS = (".png", ".svg", ".pdf")
VERDICTS = {
    "pass": "B agrees with A.",
    "weights": "The weights are at fault.",
    "kernel": "The kernel is at fault: the weights agree, and the serving ops compute something else.",
    "both": "The weights and the kernel are both at fault.",
}


def _lines(found: "Comparison") -> Iterator[str]:
    errors = [layer.drift.relative_error for layer in found.layers]
    longest = max(filter(math.isfinite, errors), default=0) or 1
    rows: list[Sequence[object]] = [("layer", "cosine", "MSE", "relative error", "scale", "", " " * BAR)]
    for layer, error in zip(found.layers, errors, strict=True):
        bar = "#" * round(BAR * error / longest) if math.isfinite(error) else "!" * BAR
        rows.append((layer.name, *vars(layer.drift).values(), "ok" if layer.passed else "FAIL", bar.ljust(BAR)))
    yield from table(rows)
    if run := found.run:
        routing = f", top {run.top_k} of {run.experts} experts, {run.experts_reached} reached" * (run.experts > 1)
        yield from ("", f"Layer {run.layer}: {run.tokens} seeded tokens{routing}, {run.ops} ops")
        outputs = [
            (x.name, *vars(x.drift).values(), "FAIL" if x.fault else "ok") for x in (run.weights, run.kernel) if x
        ]
        yield from table([("output", *rows[0][1:-1]), *outputs])
    yield ""
    for faults in (found.weight_faults, found.kernel_faults):
        yield from faults[:MOST_FAULTS]
        if len(faults) > MOST_FAULTS:
            yield f"and {len(faults) - MOST_FAULTS} more, which --json lists"
    yield VERDICTS[found.verdict] + (" The kernel was not run." if not (found.run or found.kernel_faults) else "")


def _flat(measured: "Measured") -> dict[str, Any]:
    return {"name": measured.name, **vars(measured.drift), "tolerance": measured.tolerance, "fault": measured.fault}


def _report(found: "Comparison") -> dict[str, Any]:
    layers = [
        {"name": x.name, **vars(x.drift), "passed": x.passed, "tensors": list(map(_flat, x.tensors))}
        for x in found.layers
    ]
    run = found.run and vars(found.run) | {
        "weights": _flat(found.run.weights),
        "kernel": found.run.kernel and _flat(found.run.kernel),
    }
    return {"verdict": found.verdict} | vars(found) | {"layers": layers, "run": run}


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--layer", type=click.IntRange(0), help="Also run this layer's MLP or experts, decoded and as served.")
@tensor_option
@click.option("--adapter", metavar="FOLDER", help="A LoRA adapter to lay over A first.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, min_open=True),
    help="Relative error allowed. Default: what the formats explain.",
)
@click.option("--top-k", type=click.IntRange(1), help=f"Experts for each token. Default: the config's, or {TOP_K}.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Whose serving ops to run.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help=f"Draw the errors: {', '.join(PLOTS)}.")
@mmproj_option
@json_option
def compare(
    a: str,
    b: str,
    layer: int | None,
    patterns: Sequence[str],
    adapter: str | None,
    tolerance: float | None,
    top_k: int | None,
    device: str,
    plot: Path | None,
    mmproj: Path | None,
    as_json: bool,
) -> None:
    """Decode both, and report how far B is from A by layer, worst first. Exits 1 unless B passes."""
    import torch

    from headway.checkpoint.source import locate
    from headway.config.conventions import path_or_hub_id
    from headway.toolbox.comparison import comparable, compare_weights, run_layer
    from headway.toolbox.feed_forward import FeedForward
    from headway.toolbox.opening import Checkpoint, select

    if plot:
        from headway.cli.checkpoint._plot import save_plot

        if plot.suffix.lower() not in PLOTS or not plot.parent.is_dir():
            raise click.BadParameter(f"name a {', '.join(PLOTS)} file in a folder that exists", param_hint="--plot")
    checkpoint = Checkpoint.open(a, mmproj)
    first = comparable(checkpoint, locate(path_or_hub_id(adapter)) if adapter else None)
    second = comparable(Checkpoint.open(b, mmproj))
    blocks = None if layer is None else (FeedForward(first, layer, "A"), FeedForward(second, layer, "B"))
    names = list(first | second)
    chosen = {*select(names, None, patterns), *(() if layer is None else select(names, layer, ["mlp"]))}
    first, second = ({name: entry for name, entry in side.items() if name in chosen} for side in (first, second))
    found = compare_weights(first, second, tolerance)
    if blocks and layer is not None:
        configured = (checkpoint.config.get("text_config") or checkpoint.config).get("num_experts_per_tok")
        on_gpu = torch.cuda.is_available() if device == "auto" else device == "cuda"
        run_layer(found, *blocks, layer, top_k or configured or TOP_K, torch.device("cuda:0" if on_gpu else "cpu"))
    if plot:
        save_plot(found, plot)
    finish(as_json, _report(found), _lines(found), found.verdict == "pass")
