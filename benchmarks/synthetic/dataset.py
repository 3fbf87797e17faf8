"""A LeRobot v3.0 dataset with one AV1 camera, in which no two frames are alike.

python -m benchmarks.synthetic.dataset FOLDER --episodes 8 --length 300 --size 480 640
"""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.synthetic.video import FPS, pan, write_video
from headway.media.frames import Size

CAMERA = "observation.images.top"
TASKS = ("put the red block in the bowl", "open the drawer")
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]], **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **options)


def write_dataset(
    folder: Path,
    episodes: int,
    length: int,
    size: Size = (480, 640),
    per_file: int = 50,
    tasks: Sequence[str] = TASKS,
    seed: int = 0,
    period: int | None = None,
) -> Path:
    """`episodes` of `length` frames, `per_file` to a video. They take the `tasks` in turn.

    With a `period` that divides `length`, a video repeats that many frames, and is quick to write at any size.
    """
    listing = []
    for number, first in enumerate(range(0, episodes, per_file)):
        group, place = range(first, min(first + per_file, episodes)), {"chunk_index": 0, "file_index": number}
        frames = (frame for episode in group for frame in pan(length, size, [seed, episode]))
        laps = len(group) * length // period if period else 1
        write_video(folder / VIDEO_PATH.format(video_key=CAMERA, **place), islice(frames, period), size, laps=laps)
        rows = [
            {"index": e * length + at, "episode_index": e, "frame_index": at, "task_index": e % len(tasks)}
            | {"timestamp": np.float32(at / FPS)}
            for e in group
            for at in range(length)
        ]
        write_rows(folder / DATA_PATH.format(**place), rows)
        for e in group:
            times = {"from_timestamp": (e - first) * length / FPS, "to_timestamp": (e - first + 1) * length / FPS}
            listing.append(
                {"episode_index": e, "tasks": [tasks[e % len(tasks)]], "length": length}
                | {"dataset_from_index": e * length, "dataset_to_index": (e + 1) * length}
                | {f"data/{name}": value for name, value in place.items()}
                | {f"videos/{CAMERA}/{name}": value for name, value in {**place, **times}.items()}
            )
    write_rows(folder / "meta/episodes/chunk-000/file-000.parquet", listing)
    write_rows(folder / "meta/tasks.parquet", [{"task_index": at, "task": task} for at, task in enumerate(tasks)])
    info = {
        "codebase_version": "v3.0",
        "fps": FPS,
        "total_episodes": episodes,
        "total_frames": episodes * length,
        "total_tasks": len(tasks),
        "chunks_size": 1000,
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH,
        "features": {CAMERA: {"dtype": "video", "shape": [*size, 3], "names": ["height", "width", "channels"]}},
    }
    (folder / "meta/info.json").write_text(json.dumps(info, indent=4))
    return folder


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--episodes", type=click.IntRange(1), default=8)
@click.option("--length", type=click.IntRange(1), default=300, help="Frames in an episode.")
@click.option("--size", type=click.IntRange(64), nargs=2, default=(480, 640), help="Height and width.")
def main(folder: Path, episodes: int, length: int, size: Size) -> None:
    write_dataset(folder, episodes, length, size)


if __name__ == "__main__":
    main()
