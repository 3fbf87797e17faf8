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

from headway.config.models import path_or_hub_id
from headway.errors import DatasetError


@contextmanager
def _fetching(repository: str) -> Iterator[None]:
    try:
        yield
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
            with _fetching(where):
                root = Path(snapshot_download(where, repo_type="dataset", revision=revision, allow_patterns="meta/*"))
            return cls(where, root, root.name)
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
