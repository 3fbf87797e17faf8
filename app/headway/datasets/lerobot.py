"""Reads the episodes of one camera from LeRobot's layouts v3.0 and v2.1."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from headway.datasets.episodes import Broken, Episode
from headway.datasets.location import Location
from headway.errors import DatasetError
from headway.schema import explain

Row = Mapping[str, Any]


class _Feature(BaseModel):
    dtype: str
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_depth(self) -> bool:
        about = (self.info or {}) | (self.video_info or {})
        return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


class _Info(BaseModel):
    codebase_version: Literal["v3.0", "v2.1"]
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, _Feature]
    total_episodes: int = Field(le=10**7)
    chunks_size: PositiveInt = 1000
    data_path: str
    video_path: str | None = None


class _Listed(NamedTuple):
    """An episode as meta/episodes describes it."""

    number: int
    length: int
    data: str
    video: str | None = None
    start: float = 0.0
    held: float | None = None
    """The frames that its range of the video holds, with the float error of its times."""


@dataclass(frozen=True)
class Camera:
    key: str
    fps: float
    is_video: bool


@dataclass(frozen=True)
class Dataset:
    location: Location
    camera: Camera
    episodes: list[Episode]
    broken: list[Broken]
    whole: bool
    """Whether those two lists hold every episode, rather than a chosen few."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Names the file in whatever goes wrong with it."""
    try:
        yield
    except FileNotFoundError:
        raise DatasetError(f"{name} is missing. Copy or download the dataset again.") from None
    except ValidationError as error:
        raise DatasetError(f"{name} is not that of a LeRobot v3.0 or v2.1 dataset: {explain(error)}.") from None
    except KeyError as error:
        raise DatasetError(f"{name} lacks {error}, so it is not as LeRobot writes it.") from None
    except (OSError, ValueError, TypeError, IndexError, AttributeError, OverflowError, pa.ArrowException) as error:
        raise DatasetError(f"{name} cannot be read ({error}). Replace it with an intact copy.") from None


def _json_lines(path: Path) -> Iterator[Row]:
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        with reading(f"Line {number} of meta/{path.name}"):
            rows = [json.loads(line)] if line.strip() else []
        yield from rows


def _camera(info: _Info, wanted: str | None) -> Camera:
    keys = [key for key, each in info.features.items() if each.dtype in ("video", "image") and not each.is_depth]
    if not keys:
        raise DatasetError("The dataset has no camera: no feature in meta/info.json is a colour video or image.")
    matches = [wanted] if wanted in keys else [key for key in keys if wanted in (None, key.rpartition(".")[2])]
    if len(matches) != 1:
        cause = f"No one colour camera is named {wanted!r}" if wanted else "The dataset has several cameras"
        raise DatasetError(f"{cause}. Choose with --camera: {', '.join(keys)}.")
    return Camera(matches[0], info.fps, info.features[matches[0]].dtype == "video")


def _tasks(root: Path, info: _Info) -> dict[int, object]:
    if info.codebase_version == "v2.1":
        with reading("meta/tasks.jsonl"):
            return {int(row["task_index"]): row["task"] for row in _json_lines(root / "meta/tasks.jsonl")}
    with reading("meta/tasks.parquet"), pq.ParquetFile(root / "meta/tasks.parquet") as file:
        text = "task" if "task" in file.schema_arrow.names else "__index_level_0__"
        return {row["task_index"]: row[text] for row in file.read().to_pylist()}


def _path(template: str | None, **fields: object) -> str:
    with reading("A path template in meta/info.json"):
        path = PurePath((template or "").format(**fields))
    if not path.parts or path.is_absolute() or ".." in path.parts:
        raise DatasetError(f"The path {template!r} in meta/info.json does not lead to a file inside the dataset.")
    return path.as_posix()


def _listed_v2(root: Path, info: _Info, camera: Camera) -> Iterator[_Listed]:
    with reading("meta/episodes.jsonl"):
        for row in _json_lines(root / "meta/episodes.jsonl"):
            index = int(row["episode_index"])
            place = {"episode_chunk": index // info.chunks_size, "episode_index": index}
            video = _path(info.video_path, video_key=camera.key, **place) if camera.is_video else None
            yield _Listed(index, int(row["length"]), _path(info.data_path, **place), video)


def _listed_v3(root: Path, info: _Info, camera: Camera) -> Iterator[_Listed]:
    def place(row: Row, kind: str) -> dict[str, int]:
        return {name: int(row[f"{kind}/{name}"]) for name in ("chunk_index", "file_index")}

    kind = f"videos/{camera.key}"
    for path in sorted(root.glob("meta/episodes/*/[!.]*.parquet")):
        with reading(path.relative_to(root)), pq.ParquetFile(path) as file:
            for row in file.read([n for n in file.schema_arrow.names if not n.startswith("stats/")]).to_pylist():
                listed = _Listed(
                    int(row["episode_index"]), int(row["length"]), _path(info.data_path, **place(row, "data"))
                )
                if camera.is_video:
                    video = _path(info.video_path, video_key=camera.key, **place(row, kind))
                    start, end = np.array([row[f"{kind}/{edge}_timestamp"] for edge in ("from", "to")], float).tolist()
                    listed = listed._replace(video=video, start=start, held=(end - start) * info.fps)
                yield listed


def _moments(listed: _Listed, timestamps: NDArray[Any], fps: float) -> list[int] | None:
    """LeRobot finds a row's frame by its timestamp, so rows can be dropped while the video stays whole."""
    moments = np.round(timestamps * fps)
    if not np.isfinite(moments).all() or (np.diff(moments, prepend=-1) < 1).any():
        raise DatasetError(f"Its timestamps in {listed.data} do not rise by a frame or more from each row to the next.")
    if listed.held is not None:
        if not np.isfinite(listed.held):
            raise DatasetError(f"meta/episodes gives it no valid range of {listed.video}.")
        if (held := round(listed.held)) <= moments[-1]:
            raise DatasetError(
                f"Its rows span {moments[-1] + 1:.0f} frames, and its range of {listed.video} has {held} frames."
            )
    return None if moments[-1] == listed.length - 1 else list(map(int, moments))


def _episode(listed: _Listed, rows: NDArray[np.intp], columns: Row, tasks: Mapping[int, object], fps: float) -> Episode:
    """`columns` are those of its data file, whose `index` is the one that the trainer looks up."""
    if not len(rows) or len(rows) != listed.length:
        raise DatasetError(f"Its length is {listed.length} in meta/episodes, and {listed.data} has {len(rows)} rows.")
    if (np.diff(rows) != 1).any() or (np.diff(columns["index"][rows]) != 1).any():
        raise DatasetError(f"Its rows in {listed.data} are not in the order of their `index`, or skip some.")
    task = tasks.get(columns["task_index"][rows[0]])
    known = listed.number, task if isinstance(task, str) else "", listed.length, int(columns["index"][rows[0]])
    if not listed.video:
        return Episode(*known, listed.data, int(rows[0]))
    return Episode(*known, listed.video, listed.start, _moments(listed, columns["timestamp"][rows], fps))


def _episodes(
    root: Path, listing: list[_Listed], tasks: Mapping[int, object], camera: Camera
) -> Iterator[Episode | Broken]:
    kinds = dict.fromkeys(("index", "episode_index", "task_index"), pa.int64())
    kinds |= {"timestamp": pa.float64()} if camera.is_video else {}
    by_file = defaultdict(list)
    for listed in listing:
        by_file[listed.data].append(listed)
    for name, group in by_file.items():
        try:
            with reading(name), pq.ParquetFile(root / name) as file:
                table = file.read(list(kinds))
                columns = {key: np.from_dlpack(table[key].combine_chunks().cast(kind)) for key, kind in kinds.items()}
        except DatasetError as error:
            yield from (Broken(listed.number, error.detail) for listed in group)
            continue
        order = np.argsort(columns["episode_index"], kind="stable")
        numbers = columns["episode_index"][order]
        for listed in group:
            first, stop = np.searchsorted(numbers, [listed.number, listed.number + 1])
            try:
                yield _episode(listed, order[first:stop], columns, tasks, camera.fps)
            except DatasetError as error:
                yield Broken(listed.number, error.detail)


def read_dataset(location: Location, camera_name: str | None, chosen: Collection[range] = ()) -> Dataset:
    """The `chosen` episodes, or all of them. A fault in the files that all episodes share is an error."""
    root = location.root
    if not (root / "meta/info.json").is_file():
        raise DatasetError(f"There is no meta/info.json in {root}. Name a LeRobot dataset's folder, or its hub id.")
    with reading("meta/info.json"):
        info = _Info.model_validate(json.loads((root / "meta/info.json").read_bytes()))
    camera, tasks = _camera(info, camera_name), _tasks(root, info)
    listing = list((_listed_v2 if info.codebase_version == "v2.1" else _listed_v3)(root, info, camera))
    known = {listed.number for listed in listing}
    if len(known) < len(listing) or not listing:
        raise DatasetError(f"meta/episodes lists {'an episode twice' if listing else 'no episodes'}. Repair it.")
    unlisted = set(range(info.total_episodes)) - known if len(known) < info.total_episodes else set()
    wanted = every = known | unlisted
    if chosen:
        if (absent := next((index for span in chosen for index in span if index not in every), None)) is not None:
            raise DatasetError(f"There is no episode {absent}: they run from {min(every)} to {max(every)}.")
        wanted = {index for span in chosen for index in span}
    listing = [listed for listed in listing if listed.number in wanted]
    location.fetch(file for listed in listing for file in (listed.data, listed.video) if file)
    broken = [Broken(index, "meta/info.json counts it, and meta/episodes lacks it.") for index in unlisted & wanted]
    found = list(_episodes(root, listing, tasks, camera))
    broken += [each for each in found if isinstance(each, Broken)]
    episodes: list[Episode] = []
    for episode in sorted((each for each in found if isinstance(each, Episode)), key=lambda each: each.first):
        if episodes and episode.first < episodes[-1].first + episodes[-1].length:
            broken.append(Broken(episode.index, f"Its `index` values are also those of episode {episodes[-1].index}."))
        else:
            episodes.append(episode)
    return Dataset(location, camera, episodes, broken, wanted == every)
