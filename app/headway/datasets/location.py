"""Where a dataset's files are: in a folder, or on the hub and fetched into its cache."""

import glob
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from headway.config.models import path_or_hub_id
from headway.datasets.episodes import DatasetError


def _download(repository: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=patterns))
    except Exception as error:  # The hub client's errors have no common root.
        raise DatasetError(
            f"'{repository}' is not a folder here and cannot be fetched from the Hugging Face hub: {error}"
        ) from None


@dataclass(frozen=True)
class Location:
    name: str
    root: Path
    commit: str | None = None
    """For a hub repository."""

    @classmethod
    def find(cls, text: str, revision: str | None) -> Self:
        """A folder or a hub id. Of the latter, only `meta/` is fetched for now."""
        where = path_or_hub_id(text)
        if isinstance(where, str):
            root = _download(where, revision, ["meta/*"])
            return cls(where, root, root.name)
        if revision:
            raise DatasetError(f"--revision is for a dataset on the hub, and {text} is a folder.")
        return cls(where.resolve().name, where.resolve())

    def fetch(self, files: Iterable[str]) -> Path:
        """The root on this machine, with those of `files` that the dataset has."""
        patterns = [glob.escape(file) for file in set(files)]
        return _download(self.name, self.commit, patterns) if self.commit and patterns else self.root
