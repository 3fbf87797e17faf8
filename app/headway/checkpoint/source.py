"""Where a checkpoint is: a folder, a file, or a hub repository fetched into the hub's own cache."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headway.checkpoint.stored import PICKLE_ADVICE, PICKLES
from headway.errors import CheckpointError

if TYPE_CHECKING:
    from headway.checkpoint.gguf_model import GgufModel

WEIGHTS_AND_CONFIG = ("*.safetensors", "*.json", "*.yaml")
ADAPTER_CONFIG = "adapter_config.json"


def _from_yaml(text: bytes) -> Any:
    """Robometer's training saves its user's Hugging Face token. It is blanked, so that no copy or reply can have it."""
    import yaml  # Reading headers does not need it.

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            return {key: None if key == "hub_token" else x for key, x in super().construct_mapping(node, deep).items()}

    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(error) from None


@dataclass(frozen=True)
class Source:
    folder: Path
    commit: str | None = None
    """For a hub repository."""
    file: Path | None = None
    """The weights, where one file of the folder was named."""
    gguf: "GgufModel | None" = None
    """Its metadata stands in for config.json, tokenizer.json and preprocessor_config.json."""

    def has(self, name: str) -> bool:
        return bool(self.gguf and name in self.gguf.documents) or (self.folder / name).is_file()

    def read(self, name: str) -> dict[str, Any]:
        """A JSON or YAML file that holds a mapping."""
        if self.gguf and name in self.gguf.documents:
            return self.gguf.documents[name]()
        path = self.folder / name
        if name == "config.json" and not self.has(name) and self.has(ADAPTER_CONFIG):
            raise CheckpointError(
                f"{self.folder} is a LoRA adapter, not a whole model. Name the model that it was trained from as the "
                "source, and this as `adapter` in models.yaml, or --adapter on the command line."
            )
        try:
            document = (_from_yaml if path.suffix == ".yaml" else json.loads)(path.read_bytes())
        except OSError as error:
            raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise CheckpointError(f"{path} is damaged: {error}") from None
        if not isinstance(document, dict):
            raise CheckpointError(f"{path} must hold a mapping.")
        return document


def _local(path: Path, mmproj: Path | None) -> Source:
    only_gguf = any(path.glob("*.gguf")) and not any(path.glob("*model*.safetensors*"))
    if only_gguf or (path.suffix == ".gguf" and path.is_file()):
        from headway.checkpoint.gguf_model import GgufModel, only_model

        file = only_model(path) if only_gguf else path
        return Source(file.parent, file=file, gguf=GgufModel(file, mmproj))
    if path.is_dir():
        return Source(path)
    if path.suffix == ".safetensors" and path.is_file():
        return Source(path.parent, file=path)
    if path.suffix in PICKLES and path.is_file():
        raise CheckpointError(f"{path} {PICKLE_ADVICE}")
    raise CheckpointError(
        f"{path} is not a folder, or a .safetensors or .gguf file. Name the folder that holds the checkpoint's files."
    )


def locate(
    where: Path | str,
    revision: str | None = None,
    files: Sequence[str] = WEIGHTS_AND_CONFIG,
    mmproj: Path | None = None,
) -> Source:
    """A `Path` is a folder or a file, and a `str` is `id[@revision]`. Only `files` are fetched: no code or pickles."""
    if isinstance(where, Path):
        return _local(where, mmproj)
    from headway.checkpoint.hub import snapshot

    folder = snapshot(f"{where}@{revision}" if revision else where, files)
    return Source(folder, folder.name)
