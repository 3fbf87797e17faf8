"""Any checkpoint, adapter or single file, and the choice of a part of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from headway.checkpoint.names import common_name, common_names, layer_of
from headway.checkpoint.shards import ADAPTER, INDEX, SINGLE, read_weights
from headway.checkpoint.source import Source, locate
from headway.checkpoint.weights import Entries
from headway.config.conventions import path_or_hub_id
from headway.errors import CheckpointError


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    stored: Entries

    @classmethod
    def open(cls, where: str, mmproj: Path | None = None) -> Self:
        return cls._of(locate(path_or_hub_id(where), mmproj=mmproj))

    @classmethod
    @contextmanager
    def headers(cls, where: str, mmproj: Path | None = None) -> Iterator[Self]:
        """For a caller that reads no tensor's values, so that a hub repository's weights need not be fetched."""
        if isinstance(path_or_hub_id(where), Path):
            yield cls.open(where, mmproj)
            return
        from tempfile import TemporaryDirectory

        from headway.checkpoint.outline import outline

        with TemporaryDirectory() as scratch:
            yield cls._of(outline(where, Path(scratch)))

    @classmethod
    def _of(cls, source: Source) -> Self:
        if not (source.file or source.has(INDEX) or source.has(SINGLE)):
            files = [source.folder / ADAPTER] if source.has(ADAPTER) else list(source.folder.glob("*.safetensors"))
            source = replace(source, file=files[0]) if len(files) == 1 else source
        return cls(source, read_weights(source))

    @cached_property
    def entries(self) -> Entries:
        """Under the names that all layouts have in common."""
        return {common: self.stored[name] for common, name in common_names(self.stored).items()}

    @cached_property
    def config(self) -> dict[str, Any]:
        if self.source.gguf:
            return {"model_type": self.source.gguf.architecture}
        return self.source.read("config.json") if self.source.has("config.json") else {}

    @property
    def has_lora_inside(self) -> bool:
        return any(".lora_A.default." in name for name in self.stored)

    @property
    def is_robometer(self) -> bool:
        named = self.config.get("type") == "robometer" or self.config.get("architectures") in (["RFM"], ["RBM"])
        return named or any(common_name(name).startswith("progress_head.") for name in self.stored)


def select(names: Sequence[str], layer: int | None, patterns: Sequence[str]) -> list[str]:
    """A pattern is a glob over the end of a name, from a dot. A module's name takes all that it holds."""
    chosen = [name for name in names if layer is None or layer_of(name) == layer]
    if layer is not None and not chosen:
        layers = sorted({at for name in names if (at := layer_of(name)) is not None})
        found = f"Its layers are {layers[0]} to {layers[-1]}." if layers else "It has no numbered layers."
        raise CheckpointError(f"The checkpoint has no layer {layer}. {found}")
    matched: set[str] = set()
    for pattern in patterns:
        globs = {f"*.{text}.*" for text in (pattern, common_name(pattern))}
        if not (hits := [name for name in chosen if any(fnmatchcase(f".{name}.", glob) for glob in globs)]):
            raise CheckpointError(f"No tensor matches {pattern!r}. `headway checkpoint inspect --list` names them all.")
        matched.update(hits)
    return [name for name in chosen if name in matched or not patterns]
