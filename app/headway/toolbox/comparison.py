"""Whether B is A to within what their formats explain, and if not, whether the weights or the kernel are at fault."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import torch

from headway.checkpoint.adapter import with_adapter
from headway.checkpoint.differences import fold_layers
from headway.checkpoint.names import group_of
from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entries, Entry
from headway.engine.startup import backend
from headway.errors import CheckpointError
from headway.models.families.robometer_layouts import LEFTOVERS, Layout
from headway.toolbox.difference import by_shape
from headway.toolbox.drift import Drift, Sums
from headway.toolbox.experts import one_per_expert
from headway.toolbox.feed_forward import FeedForward, from_decoded, through
from headway.toolbox.opening import Checkpoint
from headway.toolbox.values import pieces

LEAST_TOLERANCE = 0.02
SCALE_SHARE = 1 / 3
"""The share of a tolerance that the overall scale may be off by, since rounding errors cancel in it."""
KERNEL_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2e-2}
NOT_WEIGHTS = (".inv_freq", ".mask_token")


@dataclass(frozen=True)
class Measured:
    name: str
    drift: Drift
    tolerance: float

    @property
    def fault(self) -> str | None:
        if not self.drift.relative_error <= self.tolerance:
            return f"relative error {self.drift.relative_error:.3g}, past {self.tolerance:.3g}"
        if abs(self.drift.scale - 1) > self.tolerance * SCALE_SHARE:
            return f"scaled by {self.drift.scale:.3g}"
        return None


@dataclass(frozen=True)
class Layer:
    name: str
    drift: Drift
    tensors: list[Measured]
    """Worst first."""

    @property
    def passed(self) -> bool:
        return not any(tensor.fault for tensor in self.tensors)


@dataclass
class Run:
    """One input through one layer."""

    layer: int
    tokens: int
    experts: int
    experts_reached: int
    top_k: int
    ops: str
    weights: Measured
    """B decoded against A decoded."""
    kernel: Measured | None = None
    """B through the serving ops against B decoded."""


@dataclass
class Comparison:
    layers: list[Layer] = field(default_factory=list)
    """Worst first."""
    run: Run | None = None
    weight_faults: list[str] = field(default_factory=list)
    kernel_faults: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["pass", "weights", "kernel", "both"]:
        if self.weight_faults:
            return "both" if self.kernel_faults else "weights"
        return "kernel" if self.kernel_faults else "pass"


def comparable(checkpoint: Checkpoint, adapter: Source | None = None) -> Entries:
    """The weights that a model computes with, under names that do not depend on the layout."""
    stored = Layout(checkpoint.source).entries() if checkpoint.has_lora_inside else checkpoint.stored
    entries = Checkpoint(checkpoint.source, with_adapter(stored, adapter) if adapter else stored).entries
    used = {name: x for name, x in entries.items() if not (name.startswith(LEFTOVERS) or name.endswith(NOT_WEIGHTS))}
    return one_per_expert(used)


def _explained(a: Entry, b: Entry) -> float:
    """The relative error that two formats can account for. Sound 4-bit weights are 0.07 to 0.13 from their source."""
    bits = (re.search(r"\d", entry.format) for entry in (a, b) if entry.packed)
    return max(LEAST_TOLERANCE, math.hypot(*(3.2 / 2 ** int(found[0]) for found in bits if found)))


def _worst_first(item: Layer | Measured) -> float:
    return -math.inf if math.isnan(item.drift.relative_error) else -item.drift.relative_error


def compare_weights(a: Entries, b: Entries, tolerance: float | None = None) -> Comparison:
    headers, names = by_shape(a, b)
    if not names and not headers.reshaped:
        raise CheckpointError("The two have no tensor in common. `headway checkpoint diff` lists what each has.")
    faults = [f"B is missing {name}" for name in fold_layers(headers.missing)]
    faults += [f"A is missing {name}" for name in fold_layers(headers.extra)]
    faults += fold_layers(f"{name} is reshaped, {shapes}" for name, shapes in headers.reshaped.items())
    totals: defaultdict[str, Sums] = defaultdict(Sums)
    tensors = defaultdict(list)
    for name in names:
        sums = sum(map(Sums.of, pieces(a[name]), pieces(b[name])), Sums())
        measured = Measured(name, sums.drift(), tolerance or _explained(a[name], b[name]))
        if damaged := [side for side, size in {"A": sums.aa, "B": sums.bb}.items() if not math.isfinite(size)]:
            faults.append(f"{name} has NaN or infinity in {' and '.join(damaged)}: a value or a scale is damaged")
        elif measured.fault:
            faults.append(f"{name}: {measured.fault}")
        totals[group_of(name)] += sums
        tensors[group_of(name)].append(measured)
    layers = [Layer(name, sums.drift(), sorted(tensors[name], key=_worst_first)) for name, sums in totals.items()]
    return Comparison(sorted(layers, key=_worst_first), weight_faults=faults)


def run_layer(found: Comparison, a: FeedForward, b: FeedForward, layer: int, top_k: int, device: torch.device) -> None:
    """Add to `found` what a seeded input shows. A's router routes all three runs, so a near tie cannot part them."""
    found.weight_faults += (faults := a.faults + b.faults)
    if faults:
        return
    if (a.width, a.experts) != (b.width, b.experts):
        found.weight_faults.append(f"layer {layer} has another width or number of experts in B")
        return
    ops, dtype = backend(device)[0], torch.float32 if device.type == "cpu" else torch.bfloat16
    tokens = max(64, 16 * len(a.experts) // top_k)
    x = torch.randn(tokens, a.width, generator=torch.Generator().manual_seed(0)).to(dtype).float()
    routing = a.route(x, top_k)
    first, second = a.run(x, routing, from_decoded), b.run(x, routing, from_decoded)
    # Three projections' errors add up in the output.
    own = [x.tolerance for group in found.layers for x in group.tensors if f".{layer}.mlp." in x.name]
    weights = Measured(
        "B decoded, from A decoded", Sums.of(first, second).drift(), 2 * max(own, default=LEAST_TOLERANCE)
    )
    reached = len(routing[1].unique())
    found.run = Run(layer, tokens, len(a.experts), reached, routing[1].shape[1], ops.name, weights)
    if weights.fault:
        found.weight_faults.append(f"the output of layer {layer}: {weights.fault}")
    if not second.isfinite().all():
        return  # There is nothing to hold the kernel to.
    try:
        served = b.run(x, routing, through(ops, device, dtype))
    except Exception as error:  # Whatever an op raises is the finding.
        found.kernel_faults.append(f"the serving ops failed on layer {layer}: {type(error).__name__}: {error}")
        return
    found.run.kernel = Measured("B served, from B decoded", Sums.of(second, served).drift(), KERNEL_TOLERANCE[dtype])
    if fault := found.run.kernel.fault:
        found.kernel_faults.append(f"the serving ops on layer {layer}: {fault}")
