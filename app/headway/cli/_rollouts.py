"""The rollouts that files, folders and CSV manifests name."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from headway.errors import ConfigError

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif"),
    *(".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc"),
}
COLUMNS = ("video", "task", "goal")
Row = tuple[int, list[str]]
"""A manifest's line number, and its cells."""


@dataclass(frozen=True)
class Rollout:
    video: Path
    task: str | None
    goal: Path | None


def _naturally(path: Path) -> list[str]:
    """episode_2 before episode_10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def _videos_in(folder: Path) -> list[Path]:
    videos = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in VIDEO_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not videos:
        raise ConfigError(f"{folder} holds no videos ({' '.join(sorted(VIDEO_SUFFIXES))}). Name other files directly.")
    return sorted(videos, key=_naturally)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _names_a_rollout(cell: str) -> bool:
    return Path(cell).suffix.lower() in {*VIDEO_SUFFIXES, ".npy"}


def _table(manifest: Path, text: str) -> tuple[list[str], list[Row]]:
    """The columns and the rows. The header shows the separator, and what lies above it is a title."""
    readings = [list(_rows(text, delimiter)) for delimiter in ",;\t"]
    for rows in readings:
        for at, (_, cells) in enumerate(rows):
            if "video" in (header := [cell.lower() for cell in cells]):
                return header, rows[at + 1 :]
            if any(map(_names_a_rollout, cells)):
                break
    for rows in readings:
        if rows and _names_a_rollout(rows[0][1][0]):
            return ["video", "task"], rows
    raise ConfigError(f"{manifest} has no column named 'video'. Begin it with the header video,task.")


def _manifest(manifest: Path, task: str | None, goal: Path | None) -> Iterator[Rollout]:
    try:
        header, rows = _table(manifest, manifest.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {manifest}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{manifest} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise ConfigError(f"{manifest} is not valid CSV ({error}). Look for a quote that is never closed.") from None
    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
        raise ConfigError(f"{manifest} has more than one column named '{repeated[0]}'. Keep one.")
    if not ({"task", "goal"} & set(header) or task or goal):
        raise ConfigError(f"{manifest} has no column named 'task', only {header!s:.200}. Rename one, or give --task.")
    if not rows:
        raise ConfigError(f"{manifest} lists no videos under its header.")

    def located(cell: str) -> Path:
        return manifest.parent / Path(cell.replace("\\", "/")).expanduser()

    for line, cells in rows:
        where, row = f"{manifest}, line {line}", dict(zip(header, cells, strict=False))
        if [cell.lower() for cell in cells] == header:  # Manifests that were joined end to end.
            continue
        if any(cell for at, cell in enumerate(cells) if at and not any(header[at:])):
            raise ConfigError(f"{where} has more cells than there are columns. Put a task with a comma in quotes.")
        if any(_names_a_rollout(part) for name in COLUMNS for part in re.findall(r"\n([^,;\t]*)", row.get(name, ""))):
            raise ConfigError(f"{where}: a cell runs over several rows. Look above for a quote that is never closed.")
        if any("\0" in row.get(name, "") for name in COLUMNS):
            raise ConfigError(f"{where} holds a NUL character. Remove it, or save the file as 'CSV UTF-8'.")
        if not row.get("video"):
            raise ConfigError(f"{where} names no video. Fill in the cell, or delete the row.")
        own = row.get("task", "").replace("\N{NO-BREAK SPACE}", " ")  # It looks like a space, but not to a model.
        yield Rollout(located(row["video"]), own or task, located(row["goal"]) if row.get("goal") else goal)


def find_rollouts(paths: Iterable[Path], task: str | None, goal: Path | None) -> list[Rollout]:
    """`task` and `goal` are for rollouts that have none of their own. A missing video fails later, by itself."""
    rollouts: list[Rollout] = []
    for path in paths:
        if path.is_dir():
            rollouts += (Rollout(video, task, goal) for video in _videos_in(path))
        elif path.suffix.lower() in (".csv", ".tsv"):
            rollouts += _manifest(path, task, goal)
        elif path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise ConfigError(f"{path} is a workbook. Save it as 'CSV UTF-8' to use it as a manifest.")
        else:
            rollouts.append(Rollout(path, task, goal))
    return rollouts
