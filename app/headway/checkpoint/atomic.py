"""Writes that a kill leaves either whole or absent."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(target: Path, replace_folder: bool = False) -> Iterator[Path]:
    """A path to make a file or folder at. It becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        yield draft
        for path in draft.iterdir() if draft.is_dir() else [draft]:
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if replace_folder and target.exists():  # A rename replaces only an empty folder.
            old = target.rename(draft.with_suffix(".old"))
            draft.replace(target)
            shutil.rmtree(old)
        else:
            draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def remove_drafts(target: Path) -> None:
    """Remove the folders that killed writers left. Only for a caller that holds a lock on `target`."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.{'?' * 32}.partial"):
        shutil.rmtree(draft)
