"""Takes a clip's frames from their source size to the model's, several at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, starmap
from typing import Generic, TypeVar

from headway.media.cores import cores
from headway.media.frames import Pixels, size_of
from headway.media.resize import Sizing, check_fits, check_same_size, resize

T = TypeVar("T")
Picture = tuple[int, Callable[[], Pixels]]
"""A frame's index, and what gives its pixels on any thread."""

_THREADS = ThreadPoolExecutor(cores(), "headway-resize")
"""For all clips together, which bounds the pictures being decoded."""
_AHEAD_PIXELS = 4 * 3840 * 2160
"""What one clip may have in hand at its source size."""
_SMALL_PIXELS = 320 * 320
"""A smaller frame is finished in about the time that it takes to hand it to a thread and back."""


class Pipeline(Generic[T]):
    """Reads the first picture, which settles the sizes. Iterating gives each index and its finished frame, in order."""

    def __init__(
        self,
        pictures: Iterator[Picture],
        finish: Callable[[Pixels], T],
        sizing: Sizing,
        scored: int,
        max_total_pixels: int | None,
    ) -> None:
        index, load = next(pictures)
        first = load()
        self.source_size = size_of(first)
        self.size = sizing(self.source_size)
        check_fits(scored, self.size, max_total_pixels)
        self._pictures, self._finish = chain([(index, lambda: first)], pictures), finish

    def _one(self, index: int, load: Callable[[], Pixels]) -> tuple[int, T]:
        pixels = load()
        check_same_size(index, size_of(pixels), self.source_size)
        return index, self._finish(resize(pixels, self.size, threads=1))

    def __iter__(self) -> Iterator[tuple[int, T]]:
        area = self.source_size[0] * self.source_size[1]
        if area < _SMALL_PIXELS:
            yield from starmap(self._one, self._pictures)
            return
        ahead = min(2 * cores(), _AHEAD_PIXELS // area)
        pending = deque[Future[tuple[int, T]]]()
        try:
            for picture in self._pictures:
                pending.append(_THREADS.submit(self._one, *picture))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            while pending:
                pending.pop().cancel()
