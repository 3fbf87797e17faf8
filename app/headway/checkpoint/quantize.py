"""Pack a full-precision checkpoint as NF4, one tensor at a time."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from torch import nn

from headway.checkpoint.atomic import remove_drafts, staged
from headway.checkpoint.bnb import Bnb4Bit
from headway.checkpoint.install import Progress, linear_weights, verify
from headway.checkpoint.lora import Adapted
from headway.checkpoint.shards import read_weights, shard_paths, write_weights
from headway.checkpoint.source import Source
from headway.checkpoint.weights import Entries, Weight, decoded, digest, tensors_of
from headway.errors import CheckpointError

MANIFEST = "packed.json"
VERSION = 1


@dataclass(frozen=True)
class Digests:
    """Of each weight, in hexadecimal."""

    packed: dict[str, str]
    """Of the bytes that were written."""
    recipe: dict[str, str]
    """Of the source and the choice of layers. Unlike the packed bytes, it is the same on every machine."""
    version: int = VERSION


def choose(skeleton: nn.Module, entries: Entries, min_weights: int) -> set[str]:
    """The Linears to pack."""
    verify(skeleton, entries)
    if formats := sorted({entry.format for entry in entries.values() if entry.packed}):
        raise CheckpointError(
            f"The source is already quantized ({', '.join(formats)}). "
            "Serve it without `quantize`, or quantize the full-precision original."
        )
    sizes = {name: math.prod(entries[name].shape) for name in linear_weights(skeleton)}
    if max(sizes.values()) < min_weights:
        raise CheckpointError(
            f"Nothing would be packed: the largest Linear has {max(sizes.values()):,} weights, under the minimum of "
            f"{min_weights:,}. Lower `quantize_min_weights` in models.yaml, or --min-weights on the command line."
        )
    return {name for name, size in sizes.items() if size >= min_weights}


def write_packed(
    folder: Path, entries: Entries, chosen: set[str], progress: Progress, digests: Digests | None = None
) -> None:
    """Write `entries` with their adapters merged and the `chosen` ones packed, and fill in `digests` if given."""

    def weights() -> Iterator[tuple[str, Weight]]:
        done, total = 0, sum(entry.nbytes for entry in entries.values())
        for name, entry in entries.items():
            weight = source = entry.load()
            if isinstance(weight, Adapted):
                weight = decoded(weight).to(weight.base.dtype)
            if name in chosen:
                weight = Bnb4Bit.quantize(decoded(weight))
            if digests:
                recipe = entry.variant + ("nf4" if name in chosen else "")
                digests.recipe[name] = (digest(tensors_of(source)) + recipe.encode()).hex()
                digests.packed[name] = digest(tensors_of(weight)).hex()
            yield name, weight
            progress(done := done + entry.nbytes, total)

    write_weights(folder, weights())


def packed_once(
    cache: Path, source: Source, entries: Entries, chosen: set[str], progress: Progress
) -> tuple[Entries, Digests]:
    """The packed twin of a source, made on first use. Processes may share `cache`."""
    stats = [(path.resolve(), path.stat()) for path in shard_paths(source)]
    files = source.commit or [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    identity = [VERSION, files, sorted(chosen), sorted((name, entry.variant) for name, entry in entries.items())]
    folder = cache / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]
    if not folder.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                remove_drafts(folder)
                if not folder.exists():
                    with staged(folder) as draft:
                        draft.mkdir()
                        write_packed(draft, entries, chosen, progress, digests := Digests({}, {}))
                        (draft / MANIFEST).write_text(json.dumps(vars(digests)))
        except OSError as error:
            raise CheckpointError(
                f"Cannot write the packed weights to {cache}: {error.strerror or error}. --cache-dir moves the cache."
            ) from None
    return read_weights(Source(folder)), Digests(**Source(folder).read(MANIFEST))
