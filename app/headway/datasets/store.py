"""The episodes that are done, in an SQLite file: a kill loses only those in flight."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headway.datasets.episodes import Episode, Labels
from headway.errors import ConfigError

FORMAT_VERSION = 1
START_OVER = "Use another --output, or --restart to discard them."
# A commit does not wait for the disk. A power cut may lose the last few episodes, and leaves the file sound.
_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
COMMIT;
"""
_TABLES = f"""
BEGIN;
DROP TABLE IF EXISTS facts;
DROP TABLE IF EXISTS episodes;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE episodes (
    number INTEGER PRIMARY KEY, episode TEXT, stamp TEXT, digest TEXT, scored INTEGER,
    progress BLOB, success BLOB, thumbnails BLOB, final_progress REAL
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Done(NamedTuple):
    episode: Episode
    stamp: str
    digest: str


class Store:
    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self._path, self._database = path, database

    def clear(self) -> None:
        self._database.executescript(_TABLES)

    def facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._database.execute("SELECT * FROM facts")}

    def agree(self, facts: Mapping[str, Any]) -> None:
        """Record how episodes are labelled. Once one has been, that cannot change."""
        known = self.facts()
        changes = [f"{name} {known[name]}, not {new}" for name, new in facts.items() if known.get(name, new) != new]
        if changes and self._database.execute("SELECT 1 FROM episodes").fetchone():
            raise ConfigError(f"The episodes in {self._path} were labelled with {'; '.join(changes)}. {START_OVER}")
        self.note(facts)

    def note(self, facts: Mapping[str, Any]) -> None:
        if not facts.items() <= self.facts().items():
            with self._database:
                rows = [(name, json.dumps(value)) for name, value in facts.items()]
                self._database.executemany("REPLACE INTO facts VALUES (?, ?)", rows)

    def done(self) -> dict[int, Done]:
        rows = self._database.execute("SELECT number, episode, stamp, digest FROM episodes")
        return {number: Done(Episode(*json.loads(episode)), stamp, digest) for number, episode, stamp, digest in rows}

    def commit(self, labels: Labels, stamp: str) -> None:
        series = (None if each is None else each.astype("<f4").tobytes() for each in (labels.progress, labels.success))
        episode = labels.episode
        row = episode.index, json.dumps(astuple(episode)), stamp, labels.digest, labels.scored, *series
        with self._database:
            self._database.execute(
                "REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*row, labels.thumbnails, labels.final_progress),
            )

    def labels(self, episode: Episode) -> Labels:
        progress, success, *rest = self._database.execute(
            "SELECT progress, success, scored, digest, thumbnails, final_progress FROM episodes WHERE number = ?",
            [episode.index],
        ).fetchone()
        return Labels(episode, np.frombuffer(progress, "<f4"), success and np.frombuffer(success, "<f4"), *rest)


@contextmanager
def open_store(path: Path, restart: bool) -> Iterator[Store]:
    """The store, for this process alone. With `restart` it may be of any format, and must be cleared before use."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(_SETTINGS)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            store = Store(path, database)
            if not version:
                store.clear()
            elif version != FORMAT_VERSION and not restart:
                raise ConfigError(
                    f"The episodes in {path} are in format {version}, and this Headway reads {FORMAT_VERSION}. "
                    + START_OVER
                )
            yield store
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise ConfigError(f"Another `headway label` is using {path}. Wait, or use another --output.") from None
        raise ConfigError(
            f"Cannot use {path}: {error}. Check the disk; if the file is damaged, delete it to start over."
        ) from None
