"""What a checkpoint holds, from headers and metadata alone."""

import math
from collections import defaultdict
from dataclasses import dataclass

from headway.checkpoint.names import EMBEDDING, layer_of
from headway.checkpoint.shards import shard_paths
from headway.checkpoint.weights import Entry
from headway.config.conventions import SPARE
from headway.toolbox.opening import Checkpoint


@dataclass(frozen=True)
class Share:
    format: str
    convention: str
    tensors: int
    parameters: int
    bytes: int


@dataclass(frozen=True)
class Vram:
    """In bytes. The embedding table stays in host memory."""

    weights: int
    expanded: int
    """The weights, with `weights: expanded` in bfloat16."""
    serving: int
    """The weights and the default room for work and caches."""


@dataclass(frozen=True)
class Summary:
    model: str
    layout: str
    files: dict[str, int]
    layers: int
    tensors: int
    parameters: int
    bytes: int
    formats: list[Share]
    vram: Vram


def _model(checkpoint: Checkpoint) -> str:
    if any(".lora_A." in name for name in checkpoint.stored) and not checkpoint.has_lora_inside:
        return "PEFT LoRA adapter"
    if not checkpoint.is_robometer:
        return str(checkpoint.config.get("model_type") or "unknown")
    if checkpoint.config.get("type") == "robometer":
        return "Robometer, as LeRobot stores it"
    return "Robometer, with unmerged LoRA" if checkpoint.has_lora_inside else "Robometer"


def _layout(checkpoint: Checkpoint, files: int) -> str:
    if gguf := checkpoint.source.gguf:
        return "GGUF, text and mmproj" if gguf.has_vision and gguf.architecture != "clip" else "GGUF"
    return f"safetensors, {files} shards" if files > 1 else "safetensors, one file"


def _parameters(entries: list[Entry]) -> int:
    return sum(math.prod(entry.shape) for entry in entries)


def summary(checkpoint: Checkpoint) -> Summary:
    entries, groups = checkpoint.entries, defaultdict(list)
    for entry in entries.values():
        groups[entry.format, entry.variant].append(entry)
    shares = [Share(*key, len(x), _parameters(x), sum(entry.nbytes for entry in x)) for key, x in groups.items()]
    on_device = [entry for name, entry in entries.items() if name != EMBEDDING]
    weights = sum(entry.nbytes for entry in on_device)
    expanded = sum(2 * math.prod(entry.shape) if entry.packed else entry.nbytes for entry in on_device)
    files = {path.name: path.stat().st_size for path in shard_paths(checkpoint.source)}
    return Summary(
        model=_model(checkpoint),
        layout=_layout(checkpoint, len(files)),
        files=files,
        layers=len(set(map(layer_of, entries)) - {None}),
        tensors=len(entries),
        parameters=_parameters([entry for name, entry in entries.items() if not name.endswith(".inv_freq")]),
        bytes=sum(share.bytes for share in shares),
        formats=sorted(shares, key=lambda share: -share.bytes),
        vram=Vram(weights, expanded, weights + SPARE),
    )
