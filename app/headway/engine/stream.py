"""An episode that is scored a frame at a time."""

import asyncio

from headway.engine.scoring import Session
from headway.engine.summary import trend
from headway.errors import TooLarge
from headway.media.frames import Frame, FrameStore, Pixels, Size, size_of
from headway.media.resize import check_same_size, resize
from headway.schema import TREND_VALUES, StreamOptions, StreamReady, StreamScore

MEMORY_BYTES = 16 * 2**20
"""Of each stream's frames. The rest go to disk."""


class Stream:
    """Keeps every frame, since any may be needed again once the caches have let it go."""

    def __init__(self, session: Session, options: StreamOptions, max_frames: int, max_bytes: int) -> None:
        self.session, self._options, self._max_frames, self._max_bytes = session, options, max_frames, max_bytes
        session.ticket.live = True
        self.ready = StreamReady(**session.heading(options), max_frame_bytes=session.settings.max_frame_bytes)
        self._store = FrameStore(MEMORY_BYTES)
        self._frames: list[Frame] = []
        self._recent = options.recent
        self._source: Size | None = None

    def _keep(self, pixels: Pixels) -> Frame:
        index, self._source = len(self._frames), self._source or size_of(pixels)
        check_same_size(index, size_of(pixels), self._source)
        if index >= self._max_frames:
            raise TooLarge(
                f"The stream has reached its limit of {self._max_frames:,} frames. Open one for each episode, or "
                "raise the server's --max-stream-frames.",
                "stream_too_long",
            )
        resized = resize(pixels, self.session.sizing(self._source))
        if self._store.nbytes + resized.nbytes > self._max_bytes:
            raise TooLarge(
                f"After {index:,} frames the stream has reached its limit of {self._max_bytes:,} bytes. Lower "
                "max_pixels, or raise the server's --max-stream-bytes.",
                "stream_too_long",
            )
        return self._store.add(resized)

    async def push(self, pixels: Pixels) -> StreamScore | None:
        """The frame's score, unless it is one that a resuming client has had scored already."""
        index = len(self._frames)
        self._frames.append(await asyncio.to_thread(self._keep, pixels))
        if index < self._options.skip:
            return None
        scores = await self.session.steps(self._frames, range(index, index + 1), self._options)
        self._recent = [*self._recent, float(scores.progress[0])][-TREND_VALUES:]
        slope, stalled = trend(self._recent)
        success = None if scores.success is None else float(scores.success[0])
        raw = float(scores.logits[0, 0]) if self.session.served.family.curve == "scaled" else None
        return StreamScore(
            index=index, progress=self._recent[-1], success=success, log_probability=raw, trend=slope, stalled=stalled
        )
