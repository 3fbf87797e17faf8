"""Where a checkpoint is: a folder, or a hub repository fetched into the hub's own cache."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from headway.errors import CheckpointError

WEIGHTS_AND_CONFIG = ("*.safetensors", "*.json", "*.yaml")


@dataclass(frozen=True)
class Source:
    folder: Path
    commit: str | None = None
    """For a hub repository."""

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read(self, name: str) -> dict[str, Any]:
        """A JSON or YAML file that holds a mapping."""
        path = self.folder / name
        try:
            document = (yaml.safe_load if path.suffix == ".yaml" else json.loads)(path.read_bytes())
        except OSError as error:
            raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, yaml.YAMLError) as error:
            raise CheckpointError(f"{path} is damaged: {error}") from None
        if not isinstance(document, dict):
            raise CheckpointError(f"{path} must hold a mapping.")
        return document


def locate(where: Path | str, revision: str | None = None, files: Sequence[str] = WEIGHTS_AND_CONFIG) -> Source:
    """A `Path` is a folder and a `str` is a hub id. Only `files` are fetched: never code or pickles."""
    if isinstance(where, Path):
        if not where.is_dir():
            raise CheckpointError(f"{where} is not a folder. Name the folder that holds the checkpoint's files.")
        return Source(where)
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(where, revision=revision, allow_patterns=list(files), ignore_patterns="*/*"))
    except Exception as error:  # The hub client's errors have no common root.
        raise CheckpointError(
            f"'{where}' is not a folder here and cannot be fetched from the Hugging Face hub: {error}"
        ) from None
    return Source(folder, folder.name)
