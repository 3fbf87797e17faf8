"""Datasets in LeRobot's other layouts, made from one in v3.0, and the command that labels them."""

import io
import json
import os
from dataclasses import dataclass
from unittest.mock import patch

import av
import numpy as np
import pyarrow.parquet as pq
from click.testing import CliRunner
from PIL import Image

from benchmarks.synthetic.dataset import write_rows
from benchmarks.synthetic.video import write_video
from headway.cli import main

LISTING, DATA = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"
LEROBOTS = {"mode": "prefix", "context": 4, "rounding": "nearest"}


def rows_of(path):
    return pq.read_table(path).to_pylist()


def edit(path, change):
    """Rewrite a Parquet file once `change` has altered its rows."""
    change(rows := rows_of(path))
    write_rows(path, rows)


def decoded(video):
    with av.open(video) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


def video_of(root, camera):
    return root / f"videos/{camera}/chunk-000/file-000.mp4"


def episodes_of(root, camera):
    """The task and frames of each episode in a dataset's first video, found by counting frames."""
    frames = decoded(video_of(root, camera))
    listing = [row for row in rows_of(root / LISTING) if row[f"videos/{camera}/file_index"] == 0]
    return [(row["tasks"][0], frames[row["dataset_from_index"] : row["dataset_to_index"]]) for row in listing]


def image(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def convert(source, camera, target, version, stored):
    """A copy in layout `version`, `stored` as "video", "PNG" or "JPEG". Returns each episode's task and frames."""
    info, episodes = json.loads((source / "meta/info.json").read_text()), episodes_of(source, camera)
    info |= {"codebase_version": version, "features": {camera: {"dtype": "video" if stored == "video" else "image"}}}
    rows, listing = rows_of(source / DATA), rows_of(source / LISTING)
    if stored != "video":
        for row, pixels in zip(rows, np.concatenate([frames for _, frames in episodes]), strict=True):
            row[camera] = {"bytes": image(pixels, stored), "path": "frame.png"}
        pictures = np.stack([Image.open(io.BytesIO(row[camera]["bytes"])) for row in rows])
        episodes = [(e["tasks"][0], pictures[e["dataset_from_index"] : e["dataset_to_index"]]) for e in listing]
        info["video_path"] = None
    tasks = {row["task_index"]: episodes[row["episode_index"]][0] for row in rows}
    tasks = [{"task_index": index, "task": task} for index, task in tasks.items()]
    if version == "v3.0":
        write_rows(target / DATA, rows, row_group_size=20)
        write_rows(target / LISTING, [{k: v for k, v in e.items() if not k.startswith("videos/")} for e in listing])
        write_rows(target / "meta/tasks.parquet", tasks)
    else:
        info["chunks_size"] = 2
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for index, (task, frames) in enumerate(episodes):
            place = {"episode_chunk": index // 2, "episode_index": index, "video_key": camera}
            write_rows(target / info["data_path"].format(**place), [r for r in rows if r["episode_index"] == index])
            if stored == "video":
                write_video(video := target / info["video_path"].format(**place), frames, frames.shape[1:3])
                episodes[index] = task, decoded(video)
        (target / "meta").mkdir()
        listing = [{key: row[key] for key in ("episode_index", "tasks", "length")} for row in listing]
        for name, lines in {"episodes": listing, "tasks": tasks}.items():
            (target / f"meta/{name}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    (target / "meta/info.json").write_text(json.dumps(info))
    return episodes


@dataclass
class Table:
    columns: dict
    metadata: dict

    @classmethod
    def read(cls, path):
        table = pq.read_table(path)
        return cls(table.to_pydict(), json.loads(table.schema.metadata[b"headway"]))

    def of(self, episode, column="progress_sparse"):
        return [v for v, e in zip(self.columns[column], self.columns["episode_index"], strict=True) if e == episode]

    def assert_same(self, other):
        """Within what batching may change on a CPU."""
        assert self.columns.keys() == other.columns.keys()
        for name, values in self.columns.items():
            np.testing.assert_allclose(values, other.columns[name], rtol=0, atol=1e-5, err_msg=name)

    def assert_is_what_the_server_gives(self, server, episodes):
        lengths = [len(frames) for _, frames in episodes]
        assert self.columns["index"] == list(range(sum(lengths)))
        assert self.columns["frame_index"] == [at for length in lengths for at in range(length)]
        for index, (task, frames) in enumerate(episodes):
            reply = server.progress(frames, task=task, **LEROBOTS)
            assert np.ptp(reply["progress"]) > 1e-3, "a flat curve would hide a wrong frame"
            np.testing.assert_allclose(self.of(index), reply["progress"], rtol=0, atol=1e-5)
            np.testing.assert_allclose(self.of(index, "success"), reply["success"], rtol=0, atol=1e-5)


def run(*arguments):
    """`headway label` in this process, which saves starting one."""
    with patch.dict(os.environ, {k: v for k, v in os.environ.items() if not k.startswith("HEADWAY_")}, clear=True):
        return CliRunner().invoke(main, ["label", *map(str, arguments)], catch_exceptions=False)
