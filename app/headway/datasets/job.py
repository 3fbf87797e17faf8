"""One run of the labeller: what is left to do, what has been done, and the files made from that."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.config.settings import MediaLimits
from headway.datasets.clips import Cutter
from headway.datasets.episodes import Broken, Episode, Labels
from headway.datasets.labeller import Event, Recipe
from headway.datasets.lerobot import Dataset
from headway.datasets.report import write_report
from headway.datasets.review import Review, review
from headway.datasets.store import START_OVER, Done, Store, open_store
from headway.datasets.table import episodes_in, trainer_flags, write_table
from headway.errors import ConfigError, DatasetError, MediaError
from headway.schema import ModelInfo

WEIGHTS = ("family", "revision", "quantization", "dtype")


@dataclass(frozen=True)
class Outputs:
    table: Path

    @property
    def incomplete(self) -> Path:
        return self.table.with_suffix(".incomplete.parquet")

    @property
    def report(self) -> Path:
        return self.table.with_suffix(".html")

    @property
    def store(self) -> Path:
        return self.table.with_suffix(".resume")

    def check(self, root: Path) -> None:
        if self.table.suffix != ".parquet":
            raise ConfigError(f"--output names a .parquet file, and {self.table} is not one.")
        folder = self.table.parent.resolve()
        if any(folder.is_relative_to((root / own).resolve()) for own in ("meta", "data", "videos", "images")):
            raise ConfigError(f"{self.table} is among the dataset's own files. Choose another --output.")

    @property
    def results(self) -> tuple[Path, ...]:
        return self.table, self.incomplete, self.report


@dataclass(frozen=True)
class Result:
    table: Path | None
    report: Path
    metadata: dict[str, Any]
    trainer_flags: list[str] | None
    """None while an episode that was asked for is missing."""
    reviews: list[Review]
    broken: list[Broken]


class Job:
    def __init__(
        self, dataset: Dataset, recipe: Recipe, outputs: Outputs, store: Store, limits: MediaLimits, restart: bool
    ) -> None:
        self._dataset, self._recipe, self._outputs, self._store = dataset, recipe, outputs, store
        self._restart, self.broken = restart, list(dataset.broken)
        self._stamps = {file: self._stamp(file) for file in {episode.file for episode in dataset.episodes}}
        if not restart:
            store.agree(recipe.described())
        done = {} if restart else store.done()
        with closing(Cutter(dataset.camera, limits)) as cutter:
            for episode in dataset.episodes:
                if episode.index in done and not self._unchanged(episode, done[episode.index], cutter):
                    raise ConfigError(
                        f"Episode {episode.index} has changed since the labels in {outputs.store} were made, or this "
                        f"is another dataset. {START_OVER}"
                    )
        self.waiting = [episode for episode in dataset.episodes if episode.index not in done]

    def _stamp(self, file: str) -> str:
        """It changes whenever the file does."""
        with suppress(OSError):
            status = (self._dataset.location.root / file).stat()
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return ""

    def _unchanged(self, episode: Episode, done: Done, cutter: Cutter) -> bool:
        """A file that was copied, added to or repaired elsewhere may still hold the same frames for this episode."""
        if any(getattr(episode, name) != getattr(done.episode, name) for name in ("task", "length", "first")):
            return False
        if episode == done.episode and done.stamp == self._stamps[episode.file]:
            return True
        root, steps = self._dataset.location.root, self._recipe.steps(episode.length)
        with tempfile.TemporaryFile() as clip, suppress(DatasetError, MediaError):
            if cutter.cut(root, episode, steps, clip).digest == done.digest:
                self._store.commit(self._store.labels(episode), self._stamps[episode.file])  # Not to be read again.
                return True
        return False

    def take(self, event: Event) -> None:
        if isinstance(event, ModelInfo):
            self._recipe.check(event)
            if self._restart:  # Not before now, so that a run that cannot start discards nothing.
                self._restart = False
                for path in self._outputs.results:
                    path.unlink(missing_ok=True)
                self._store.clear()
            self._store.agree(self._recipe.described() | event.model_dump(include=set(WEIGHTS)))
            self._store.note({"model": event.name})
        elif isinstance(event, Labels):
            self._store.commit(event, self._stamps[event.episode.file])
        else:
            self.broken.append(event)

    def finish(self, threshold: float) -> Result:
        """Write the table and the report. Only a table with all that was asked for gets the name that was asked for."""
        dataset, outputs, store, broken = self._dataset, self._outputs, self._store, sorted(self.broken)
        lost, facts = {each.episode for each in broken}, store.facts()
        kept = {episode.index: episode for episode in dataset.episodes if episode.index not in lost}
        reviews, interpolated = [], False
        for labels in map(store.labels, kept.values()):
            reviews.append(review(labels, dataset.camera.fps, threshold))
            interpolated |= labels.scored < labels.episode.length
        reviews.sort(key=lambda each: each.rank)
        complete = dataset.whole and not broken
        metadata = {
            "dataset": dataset.location.name,
            "dataset_revision": dataset.location.commit,
            **{name: facts[name] for name in ("model", *WEIGHTS)},
            "settings": self._recipe.described(),
            "interpolated": interpolated,
            "complete": complete,
            "episodes": None if complete else sorted(kept),
        }
        table = None if not kept else outputs.incomplete if broken else outputs.table
        for stale in {outputs.table, outputs.incomplete} - {table}:
            stale.unlink(missing_ok=True)
        if table:
            write_table(table, map(store.labels, kept.values()), metadata)
        write_report(outputs.report, metadata, reviews, broken, lambda index: store.labels(kept[index]), threshold)
        flags = None if broken else trainer_flags(outputs.table, metadata["episodes"], dataset.location.commit)
        return Result(table, outputs.report, metadata, flags, reviews, broken)


def _refuse_to_shrink(table: Path, dataset: Dataset) -> None:
    chosen = {episode.index for episode in dataset.episodes} | {each.episode for each in dataset.broken}
    if dropped := episodes_in(table) - chosen:
        raise ConfigError(
            f"--episodes leaves out {len(dropped)} of the episodes in {table}, and a trainer that reads that file "
            "would give their frames full weight. Use another --output, or --restart to discard its labels."
        )


@contextmanager
def open_job(dataset: Dataset, recipe: Recipe, outputs: Outputs, limits: MediaLimits, restart: bool) -> Iterator[Job]:
    if recipe.goal is not None and len(tasks := {episode.task for episode in dataset.episodes}) > 1:
        raise ConfigError(
            f"One goal image cannot stand for {len(tasks)} tasks. Choose the episodes of one with --episodes."
        )
    outputs.check(dataset.location.root)
    try:
        outputs.table.parent.mkdir(parents=True, exist_ok=True)
        with open_store(outputs.store, restart) as store:
            for path in outputs.results:
                if path.exists() and not restart and "model" not in store.facts():
                    raise ConfigError(
                        f"{path} exists, with no run to resume. Use another --output, or --restart to replace it."
                    )
                for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
                    leftover.unlink(missing_ok=True)
            if not (restart or dataset.whole):
                _refuse_to_shrink(outputs.table, dataset)
            yield Job(dataset, recipe, outputs, store, limits, restart)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {error.filename or 'a file'}: {error.strerror or error}. Check --output, and the room there "
            "and in TMPDIR. The same command then resumes."
        ) from None
