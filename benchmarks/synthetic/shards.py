"""Writing a stream of tensors as safetensors files, one shard in memory at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from safetensors.torch import save_file

from benchmarks.synthetic.weights import Tensors


def write_shards(folder: Path, groups: Iterable[Tensors], shard_bytes: int) -> None:
    """Write model.safetensors or, past `shard_bytes`, numbered shards and their index. A group is never split."""
    drafts: dict[Path, list[str]] = {}
    total = 0
    for shard in _shards(groups, shard_bytes):
        draft = folder / f"shard-{len(drafts)}.partial"
        save_file(shard, draft, metadata={"format": "pt"})
        drafts[draft] = list(shard)
        total += _bytes(shard)
        shard.clear()

    # A loader could take an earlier checkpoint's files in place of these.
    for stale in folder.glob("model*.safetensors*"):
        stale.unlink()
    if len(drafts) == 1:
        next(iter(drafts)).rename(folder / "model.safetensors")
        return
    weight_map: dict[str, str] = {}
    for number, (draft, names) in enumerate(drafts.items(), start=1):
        file = draft.rename(folder / f"model-{number:05}-of-{len(drafts):05}.safetensors")
        weight_map |= dict.fromkeys(names, file.name)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def _shards(groups: Iterable[Tensors], shard_bytes: int) -> Iterator[Tensors]:
    shard: Tensors = {}
    size = 0
    for group in groups:
        shard |= group
        size += _bytes(group)
        if size >= shard_bytes:
            yield shard
            shard, size = {}, 0
    if shard:
        yield shard


def _bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
