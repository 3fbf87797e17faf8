"""The Parquet file that LeRobot's RA-BC weighting reads."""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headway.checkpoint.atomic import staged
from headway.datasets.episodes import Labels

FORMAT_VERSION = 1
ROW_GROUP = 65_536
SCHEMA = pa.schema(
    dict.fromkeys(("index", "episode_index", "frame_index"), pa.int64())
    | dict.fromkeys(("progress_sparse", "success"), pa.float32())
)


def _rows(labels: Labels) -> pa.RecordBatch:
    episode, frames = labels.episode, np.arange(labels.episode.length)
    success = pa.nulls(episode.length, pa.float32()) if labels.success is None else labels.success
    columns = episode.first + frames, np.full_like(frames, episode.index), frames, labels.progress, success
    return pa.record_batch(list(columns), schema=SCHEMA)


def write_table(path: Path, episodes: Iterable[Labels], metadata: Mapping[str, Any]) -> None:
    own = json.dumps({"format_version": FORMAT_VERSION, **metadata})
    schema = SCHEMA.with_metadata({"reward_model_path": metadata["model"], "headway": own})
    with staged(path) as draft, pq.ParquetWriter(draft, schema) as file:
        group, rows = [], 0
        for labels in episodes:
            group.append(_rows(labels))
            if (rows := rows + labels.episode.length) >= ROW_GROUP:
                file.write_table(pa.Table.from_batches(group))
                group, rows = [], 0
        if group:
            file.write_table(pa.Table.from_batches(group))


def episodes_in(path: Path) -> set[int]:
    """Empty if there is no table to read."""
    with suppress(FileNotFoundError, pa.ArrowInvalid), pq.ParquetFile(path) as file:
        return {index for batch in file.iter_batches(columns=["episode_index"]) for index in batch[0].unique().tolist()}
    return set()


def trainer_flags(path: Path, episodes: list[int] | None, commit: str | None) -> list[str]:
    """Quoted for a shell. A file of some `episodes` is right only for training on those."""
    flags = ["--sample_weighting.type=rabc", f"--sample_weighting.progress_path={path.absolute()}"]
    if commit:  # Left to itself, LeRobot reads a version tag, which may hold other frames.
        flags.append(f"--dataset.revision={commit}")
    if episodes:
        flags.append(f"--dataset.episodes={episodes}")
    return list(map(shlex.quote, flags))
