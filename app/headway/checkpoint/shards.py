"""Safetensors files, single or sharded, read one tensor at a time."""

import json
import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from headway.checkpoint.bnb import group_bnb
from headway.checkpoint.fp4 import group_fp4
from headway.checkpoint.source import Source
from headway.checkpoint.stored import PICKLE_ADVICE, PICKLES, File, Stored
from headway.checkpoint.weights import Entries, Entry, Weight, tensors_of
from headway.errors import CheckpointError

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER = "adapter_model.safetensors"
SHARD_BYTES = 500_000_000


def _bits(dtype: str) -> int:
    """From names such as `BF16`, `F8_E4M3` and `BOOL`."""
    return int(dtype.split("_")[0].lstrip("BCFILOU") or 8)


def read_file(path: Path) -> Entries:
    """The tensors of one file as they are stored."""
    file = File.at(path)
    try:
        with safe_open(path, "numpy", backend="pread") as handle:
            slices = {name: handle.get_slice(name) for name in handle.offset_keys()}
            headers = {name: (part.get_dtype(), tuple(part.get_shape())) for name, part in slices.items()}
    except SafetensorError as error:
        raise CheckpointError(f"{path} is truncated or is not a safetensors file ({error}).") from None
    # The library has checked that the tensors lie end to end, up to the file's last byte.
    entries, end = {}, file.size
    for name, (dtype, shape) in reversed(headers.items()):
        nbytes = math.prod(shape) * _bits(dtype) // 8
        entries[name] = Entry.plain(Stored(file, end := end - nbytes, nbytes, dtype, shape))
    return dict(sorted(entries.items()))


def _advice(source: Source) -> str:
    """For a folder that holds no model."""
    if source.commit:
        return "Pickles, GGUF files and subfolders are not fetched from the hub: `hf download` gets them."
    if pickles := [path.name for path in source.folder.iterdir() if path.suffix in PICKLES]:
        return f"{pickles[0]} {PICKLE_ADVICE}"
    inside = sorted({path.parent.name for path in source.folder.glob("*/*.safetensors")})
    return f"Name one of the folders in it: {', '.join(inside[:20])}." if inside else ""


def shard_paths(source: Source) -> list[Path]:
    if source.file:
        return source.gguf.paths if source.gguf else [source.file]
    if source.has(SINGLE) and source.has(INDEX):
        raise CheckpointError(f"{source.folder} has both {SINGLE} and {INDEX}. Remove the one that is out of date.")
    if source.has(SINGLE):
        return [source.folder / SINGLE]
    if not source.has(INDEX):
        raise CheckpointError(f"{source.folder} has no {SINGLE} or {INDEX}. {_advice(source)}".strip())
    files = source.read(INDEX).get("weight_map")
    if not (isinstance(files, dict) and all(isinstance(name, str) for name in files.values())):
        raise CheckpointError(f"{source.folder / INDEX} has no weight_map from tensors to the names of files.")
    names = sorted(set(files.values()))
    if outside := [name for name in names if Path(name).name != name]:
        raise CheckpointError(f"{source.folder / INDEX} points outside its folder, at {outside[0]!r}.")
    return [source.folder / name for name in names]


def read_weights(source: Source) -> Entries:
    """A checkpoint's weights, with the parts of each packed one gathered under its name."""
    if source.gguf:
        return dict(source.gguf.entries)
    entries: Entries = {}
    for path in shard_paths(source):
        shard = read_file(path)
        if repeated := entries.keys() & shard.keys():
            raise CheckpointError(f"{path} repeats {min(repeated)}, which another shard holds too.")
        entries |= shard
    return group_fp4(group_bnb(entries))


def write_weights(folder: Path, weights: Iterable[tuple[str, Weight]]) -> None:
    """Write shards and their index, holding one shard in memory."""
    from safetensors.torch import save_file

    files: dict[str, str] = {}
    shard: dict[str, Any] = {}

    def flush() -> None:
        name = f"model-{len(set(files.values())) + 1:05}.safetensors"
        try:
            save_file(shard, folder / name, {"format": "pt"})
        except SafetensorError as error:  # That is how the library reports a full disk.
            raise OSError(str(error).rpartition("I/O error: ")[2]) from None
        files.update(dict.fromkeys(shard, name))
        shard.clear()

    for name, weight in weights:
        shard |= {name + suffix: tensor.contiguous() for suffix, tensor in tensors_of(weight).items()}
        if sum(tensor.nbytes for tensor in shard.values()) >= SHARD_BYTES:
            flush()
    if shard:
        flush()
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=1))
    for name in set(files.values()):  # The library makes them private, and a server may run as another user.
        shutil.copymode(folder / INDEX, folder / name)
