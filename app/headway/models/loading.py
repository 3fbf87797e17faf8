"""From an entry of models.yaml to a model with its weights on the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from headway.checkpoint.install import Progress, assign, install, on_host, verify
from headway.checkpoint.quantize import choose, packed_once
from headway.checkpoint.source import locate
from headway.checkpoint.weights import Entries, Packed, Weight, tensors_of
from headway.config.models import ModelSpec
from headway.errors import CheckpointError
from headway.kernels.torch_ops import TorchOps
from headway.models.families import FAMILIES
from headway.models.family import Family, Reference

Report = Callable[[str], None]


@dataclass
class Model:
    family: Family
    weights: dict[str, Weight]
    device: torch.device
    dtype: torch.dtype
    digest: str
    revision: str
    quantization: str

    @property
    def device_weights(self) -> list[Weight]:
        return [weight for name, weight in self.weights.items() if not on_host(self.family.skeleton, name)]

    @property
    def device_bytes(self) -> int:
        return sum(tensor.nbytes for weight in self.device_weights for tensor in tensors_of(weight).values())

    def reference(self) -> Reference:
        return self.family.reference(self.weights, self.device, self.dtype)


def _progress(report: Report, doing: str) -> Progress:
    """Report each quarter of the work."""
    quarter = 0

    def tell(done: int, total: int) -> None:
        nonlocal quarter
        if 4 * done // total > quarter:
            quarter = 4 * done // total
            report(f"{doing}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    return tell


def _planned_bytes(family: Family, entries: Entries, spec: ModelSpec) -> int:
    return sum(
        math.prod(entry.shape) * 2 if entry.packed and spec.weights == "expanded" else entry.nbytes
        for name, entry in entries.items()
        if not on_host(family.skeleton, name)
    )


def _expanded(weight: Packed, ops: TorchOps, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The values that each op would expand, in the narrowest type that keeps their bits."""
    out = torch.empty(weight.shape, device=device, dtype=weight.dtype if dtype == torch.float32 else dtype)
    ops.expand(weight, out)
    return out


def load(
    spec: ModelSpec,
    ops: TorchOps,
    device: torch.device,
    dtype: torch.dtype,
    cache: Path,
    report: Report,
    admit: Callable[[int], None],
) -> Model:
    """`admit` is told how many bytes the weights will take on the device, and may refuse."""
    report(f"{'reading' if isinstance(spec.source, Path) else 'fetching'} {spec.source}")
    source = locate(spec.source, spec.revision)
    with torch.device("meta"):
        family = FAMILIES[spec.family](source, spec)
    entries, packed = family.entries(), None
    if spec.quantize:
        chosen = choose(family.skeleton, entries, spec.quantize_min_weights)
        entries, packed = packed_once(cache / "packed", source, entries, chosen, _progress(report, "packing as NF4"))
    verify(family.skeleton, entries)
    admit(_planned_bytes(family, entries, spec))
    weights, digest = install(family.skeleton, entries, device, _progress(report, f"loading onto {device}"))
    if packed:
        if digest != packed.packed:
            raise CheckpointError(f"The packed weights have changed on disk. Delete {cache / 'packed'} to remake them.")
        digest = packed.recipe
    for name in weights if spec.weights == "expanded" else ():
        if isinstance(weight := weights[name], Packed):
            weights[name] = _expanded(weight, ops, device, dtype)
            assign(family.skeleton, name, weights[name])
    family.backbone.prepare()
    formats = sorted({base for entry in entries.values() if (base := entry.format.partition("+")[0]).islower()})
    revision = source.commit or f"sha256:{digest[:16]}"
    return Model(family, weights, device, dtype, digest, revision, "+".join(formats) or "none")
