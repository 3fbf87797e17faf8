"""From an entry of models.yaml to a model with its weights on the device."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from headway.checkpoint.ggml import needs_host
from headway.checkpoint.install import Progress, assign, install, on_host, verify
from headway.checkpoint.quantize import Digests, choose, packed_once
from headway.checkpoint.shelf import Shelf
from headway.checkpoint.source import Source, locate
from headway.checkpoint.weights import Entries, Packed, Weight, joint_digest, tensors_of
from headway.config.models import ModelSpec
from headway.errors import CheckpointError, ConfigError
from headway.kernels.torch_ops import TorchOps
from headway.models.families import FAMILIES
from headway.models.family import Family, Reference
from headway.models.tuning import steering, tuned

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
        return device_bytes([self])

    def reference(self) -> Reference:
        return self.family.reference(self.weights, self.device)


def device_bytes(models: Iterable[Model]) -> int:
    """What the weights take together. One that several models share counts once."""
    tensors = (x for model in models for weight in model.device_weights for x in tensors_of(weight).values())
    return sum({id(tensor): tensor.nbytes for tensor in tensors}.values())


def in_quarters(report: Report, doing: str) -> Progress:
    """Report each quarter of the work."""
    quarter = 0

    def tell(done: int, total: int) -> None:
        nonlocal quarter
        if 4 * done // total > quarter:
            quarter = 4 * done // total
            report(f"{doing}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    return tell


def _planned_bytes(entries: Entries, expand: bool, shelf: Shelf, device: torch.device, dtype: torch.dtype) -> int:
    return sum(
        math.prod(entry.shape) * 2 * ((entry.identity, dtype) not in shelf.expanded)
        if expand and entry.packed
        else shelf.absent_bytes(entry, device)
        for entry in entries.values()
    )


def _require_device_decoders(entries: Entries) -> None:
    if formats := sorted(
        {base.format.upper() for entry in entries.values() if needs_host(base := entry.base or entry)}
    ):
        raise ConfigError(
            f"{', '.join(formats)} can only be decoded on the host, so it cannot stay packed on a GPU. Set "
            "`weights: expanded`, or use a file in Q8_0, Q4_0, Q4_K, Q5_K, Q6_K or MXFP4."
        )


def _expanded(weight: Packed, ops: TorchOps, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The values that each op would expand, in the narrowest type that keeps their bits."""
    out = torch.empty(weight.shape, device=device, dtype=weight.dtype if dtype == torch.float32 else dtype)
    ops.expand(weight, out)
    return out


def _by_recipe(digests: dict[str, bytes], names: Iterable[str], made: Digests, cache: Path) -> dict[str, bytes]:
    """Name the weights that came from the cache by what they were packed from, once they prove to be unchanged."""
    recipe = {name: bytes.fromhex(made.recipe[name]) for name in names}
    if any(digests[name].hex() != made.packed[name] for name in recipe):
        raise CheckpointError(f"The packed weights have changed on disk. Delete {cache} to remake them.")
    return digests | recipe


def open_family(spec: ModelSpec) -> tuple[Source, Family]:
    """The source, and its family with an empty skeleton."""
    source = locate(spec.source, spec.revision, mmproj=spec.mmproj)
    if spec.mmproj and not source.gguf:
        raise ConfigError("`mmproj` is the vision half of a GGUF pair, and this source is not GGUF. Remove it.")
    with torch.device("meta"):
        return source, FAMILIES[spec.family](source, spec)


def load(
    spec: ModelSpec,
    ops: TorchOps,
    device: torch.device,
    dtype: torch.dtype,
    cache: Path,
    report: Report,
    admit: Callable[[int], None],
    shelf: Shelf | None = None,
) -> Model:
    """`admit` is told how many bytes the weights will add to the device, and may refuse."""
    report(f"{'reading' if isinstance(spec.source, Path) else 'fetching'} {spec.source}")
    (source, family), shelf, expand = open_family(spec), shelf or Shelf(), spec.weights == "expanded"
    base, made = family.entries(), None
    if spec.quantize:  # The base alone is packed, so that its fine-tunes share it.
        chosen = choose(family.skeleton, tuned(family, base, spec), spec.quantize_min_weights) & base.keys()
        base, made = packed_once(cache / "packed", source, base, chosen, in_quarters(report, "packing as NF4"))
    entries = tuned(family, base, spec) | steering(family, spec)
    verify(family.skeleton, entries)
    on_device = {name: entry for name, entry in entries.items() if not on_host(family.skeleton, name)}
    if device.type != "cpu" and not expand:
        _require_device_decoders(on_device)
    admit(_planned_bytes(on_device, expand, shelf, device, dtype))
    weights, digests = install(family.skeleton, entries, device, in_quarters(report, f"loading onto {device}"), shelf)
    if made:
        kept = [name for name, entry in entries.items() if (entry.base or entry) is base.get(name)]
        digests = _by_recipe(digests, kept, made, cache / "packed")
    for name, entry in on_device.items() if expand else ():
        if isinstance(weight := weights[name], Packed):
            weights[name] = shelf.expanded.setdefault((entry.identity, dtype), _expanded(weight, ops, device, dtype))
            assign(family.skeleton, name, weights[name])
    family.backbone.prepare()
    digest = joint_digest(digests)
    changed = spec.heads or spec.adapter or spec.control_vector or not source.commit
    revision = "+".join(filter(None, [source.commit, f"sha256:{digest[:16]}" if changed else None]))
    formats = sorted({(entry.base or entry).format for entry in entries.values() if entry.packed})
    return Model(family, weights, device, dtype, digest, revision, "+".join(formats) or "none")
