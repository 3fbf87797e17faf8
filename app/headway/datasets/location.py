"""Where a dataset's files are: in a folder, or on the hub and fetched into its cache."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import RemoteEntryNotFoundError

from headway.checkpoint.hub import fetching
from headway.config.conventions import path_or_hub_id
from headway.errors import CheckpointError, DatasetError


@contextmanager
def _fetching(repository: str) -> Iterator[None]:
    try:
        with fetching(repository):
            yield
    except CheckpointError as error:
        raise DatasetError(error.detail) from None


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
            name, _, pinned = where.partition("@")
            if pinned and revision:
                raise DatasetError(f"{text} names a revision already. Leave out --revision.")
            with _fetching(name):
                root = snapshot_download(
                    name, repo_type="dataset", revision=pinned or revision, allow_patterns="meta/*"
                )
            return cls(name, Path(root), Path(root).name)
        if revision:
            raise DatasetError(f"--revision is for a dataset on the hub, and {text} is a folder.")
        return cls(where.resolve().name, where.resolve())

    def fetch(self, files: Iterable[str]) -> Path:
        """The root on this machine, with those of `files` that the dataset has."""
        if not self.commit:
            return self.root
        download = partial(hf_hub_download, self.name, repo_type="dataset", revision=self.commit)

        def optional(file: str) -> None:
            with suppress(RemoteEntryNotFoundError):
                download(file)

        with _fetching(self.name), ThreadPoolExecutor(8) as threads:
            list(threads.map(optional, set(files)))
            return Path(str(download("meta/info.json"))).parent.parent
