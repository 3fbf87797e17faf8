"""Episodes of a camera that is stored as images. Their clips hold PNGs."""

import hashlib
import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import BinaryIO

import av
import pyarrow as pa
import pyarrow.parquet as pq
from av.video.stream import VideoStream
from PIL import Image

from headway.config.settings import MediaLimits
from headway.datasets.cuts import THUMBNAILS, Cut, Source, strip
from headway.datasets.episodes import Episode
from headway.datasets.lerobot import reading
from headway.errors import DatasetError
from headway.media.cores import cores
from headway.media.frames import Pixels, size_of
from headway.media.images import read_image
from headway.media.resize import check_same_size
from headway.media.sampling import thin

_BATCH = 16
_PNG_START, _RGB_8_BITS = b"\x89PNG\r\n\x1a\n", b"\x08\x02"


def _png(limits: MediaLimits, picture: bytes | Pixels) -> bytes:
    """LeRobot stores 8-bit RGB PNG, which every decoder reads alike. Anything else is made into that."""
    if isinstance(picture, bytes):
        if picture.startswith(_PNG_START) and picture[24:26] == _RGB_8_BITS:
            return picture
        picture = read_image(io.BytesIO(picture), limits)
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG", compress_level=1)
    return file.getvalue()


def write_pictures(pictures: Iterator[bytes | Pixels], count: int, target: BinaryIO, limits: MediaLimits) -> Cut:
    digest, shown = hashlib.sha256(), thin(range(count), THUMBNAILS)
    thumbnails: list[Pixels] = []
    with av.open(target, "w", "mp4") as clip, ThreadPoolExecutor(cores()) as threads:
        output = clip.add_stream("png", 1)
        assert isinstance(output, VideoStream)
        batches = iter(lambda: list(islice(pictures, _BATCH)), [])
        for number, png in enumerate(png for batch in batches for png in threads.map(partial(_png, limits), batch)):
            if number in shown:
                thumbnails.append(read_image(io.BytesIO(png), limits))
                check_same_size(number, size_of(thumbnails[-1]), size_of(thumbnails[0]))
            if not number:
                output.pix_fmt, (output.height, output.width) = "rgb24", size_of(thumbnails[0])
            digest.update(png)
            packet = av.Packet(png)
            packet.stream, packet.time_base, packet.is_keyframe = output, Fraction(1), True
            packet.pts, packet.dts, packet.duration = number, number, 1
            clip.mux(packet)
    return Cut(list(range(count)), count, digest.hexdigest(), strip(thumbnails))


class _Column:
    """Reads on from where it stopped. A row group can only be read from its start, and may hold many episodes."""

    def __init__(self, file: pq.ParquetFile, key: str) -> None:
        self._file, self._key, self._next = file, key, 0
        self._edges = [0, *accumulate(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))]
        self._cells: Iterator[pa.StructScalar] = iter(())
        self._group: int | None = None

    def at(self, row: int) -> bytes | None:
        group = bisect_right(self._edges, row) - 1
        if group != self._group or row < self._next:
            batches = self._file.iter_batches(_BATCH, [group], [self._key], use_threads=False)
            self._cells = (cell for batch in batches for cell in batch[self._key])
            self._group, self._next = group, self._edges[group]
        cell, self._next = next(islice(self._cells, row - self._next, None)), row + 1
        return (cell.as_py() or {}).get("bytes")


@contextmanager
def open_pictures(root: Path, name: str, key: str, limits: MediaLimits) -> Iterator[Source]:
    def pictures(rows: Iterable[int]) -> Iterator[bytes]:
        for row in rows:
            with reading(name):
                picture = column.at(row)
            if not picture:
                raise DatasetError(f"Row {row} of {name} holds no image of {key}.")
            yield picture

    def cut(episode: Episode, frames: Sequence[int], target: BinaryIO) -> Cut:
        return write_pictures(pictures(int(episode.start) + at for at in frames), len(frames), target, limits)

    with reading(name):
        file = pq.ParquetFile(root / name, buffer_size=2**20, pre_buffer=False)
    with file:
        column = _Column(file, key)
        yield cut
