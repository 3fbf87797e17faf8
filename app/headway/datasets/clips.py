"""One episode as a small MP4 of its own, made of the dataset's stored bytes.

So the engine decodes the very frames that the dataset holds, whether it is in this process or behind a URL.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from headway.config.settings import MediaLimits
from headway.datasets.cuts import Cut, Source
from headway.datasets.episodes import Episode
from headway.datasets.lerobot import Camera
from headway.datasets.pictures import open_pictures
from headway.datasets.videos import open_video


class Cutter:
    """Keeps the last file open, since opening one takes time for all the episodes in it. Not for two threads."""

    def __init__(self, camera: Camera, limits: MediaLimits) -> None:
        self._camera, self._limits, self._stack = camera, limits, ExitStack()
        self._open: dict[str, Source] = {}

    def cut(self, root: Path, episode: Episode, frames: Sequence[int], clip: BinaryIO) -> Cut:
        camera, name = self._camera, episode.file
        source, self._open = self._open.get(name), {}
        with self._stack as stack:  # A fault closes the file, so that the next episode starts afresh.
            if not source:
                stack.close()
                source = stack.enter_context(
                    open_video(root, name, camera.fps, self._limits)
                    if camera.is_video
                    else open_pictures(root, name, camera.key, self._limits)
                )
            cut = source(episode, frames, clip)
            clip.flush()
            self._open, self._stack = {name: source}, stack.pop_all()
        return cut

    def close(self) -> None:
        self._open = {}
        self._stack.close()
