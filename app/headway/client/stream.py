"""A live episode that outlasts its connection."""

import base64
import os
import tempfile
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from itertools import chain
from typing import Any, Self, TypeVar

from headway.client.replies import error_of, problem_in, read
from headway.client.retry import Backoff
from headway.client.transport import Socket, Transport
from headway.client.uploads import Picture, encode
from headway.errors import ConfigError, HeadwayError, ModelChanged, RequestError, TooLarge, Unreachable
from headway.schema import TREND_VALUES, M, StreamOptions, StreamReady, StreamScore, parse, weights_of

T = TypeVar("T")
MEMORY_BYTES = 16 * 2**20
"""Of a stream's frames. Past this they all go to a temporary file."""


class _History:
    """The frames scored so far, as they were sent."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self.sizes: list[int] = []
        self._end = 0

    def stage(self, frame: bytes) -> None:
        """Write a frame, which counts only once `keep` is called."""
        try:
            self.file.seek(self._end)
            self.file.write(frame)
            self.file.flush()
        except OSError as error:
            raise ConfigError(
                f"Cannot keep the stream's frames for a replay ({error.strerror}). Point TMPDIR at a larger disk.",
                "storage_full",
            ) from None

    def keep(self, frame: bytes) -> None:
        self.sizes.append(len(frame))
        self._end += len(frame)

    def replay(self) -> Iterator[bytes]:
        self.file.seek(0)
        yield from map(self.file.read, self.sizes)


class AsyncStream:
    """One episode. If its connection is lost, `push` opens another and replays the frames so far."""

    def __init__(
        self, transport: Transport, retry_seconds: float, goal: Picture | None, fields: dict[str, Any]
    ) -> None:
        encoded = None if goal is None else base64.b64encode(encode(goal)).decode()
        self._options = parse(StreamOptions, dict(fields, goal=encoded))
        if reserved := self._options.model_fields_set & {"skip", "recent"}:
            raise RequestError(f"The client sets {min(reserved)} itself, when it resumes a stream.", "invalid_field")
        self._transport, self._retry_seconds = transport, retry_seconds
        self._history, self._recent = _History(), deque[float](maxlen=TREND_VALUES)
        self._connection = AsyncExitStack()
        self._socket: Socket | None = None
        self._busy, self._process = False, os.getpid()
        self.info: StreamReady | None = None
        """Which weights score the stream, and how. Set once it has opened."""

    async def _ask(self, socket: Socket, kind: type[M], messages: Iterator[str | bytes]) -> M:
        reply = await self._transport.exchange(socket, messages)
        if problem := problem_in(reply):
            raise Unreachable(problem.detail, problem.code) if problem.code == "stream_idle" else error_of(problem)
        return read(kind, reply)

    async def _connect(self) -> Socket:
        options, before = self._options, self.info
        if before:
            resume = {"model": before.model, "skip": len(self._history.sizes), "recent": list(self._recent)}
            options = options.model_copy(update=resume)
        socket = await self._transport.open(self._connection)
        now = await self._ask(socket, StreamReady, iter([options.model_dump_json(exclude_unset=True)]))
        if before and weights_of(now) != weights_of(before):
            raise ModelChanged(
                f"Model '{now.model}' was {weights_of(before)} when the stream opened, and is "
                f"now {weights_of(now)}, so its values would not compare. Open a new stream."
            )
        self.info = now
        return socket

    async def _open(self) -> None:
        self._socket = self._socket or await self._connect()

    async def _score(self, frame: bytes) -> StreamScore:
        earlier = () if self._socket else self._history.replay()
        self._socket = self._socket or await self._connect()
        if self.info and len(frame) > self.info.max_frame_bytes:  # The server's refusal could be lost in a reset.
            raise TooLarge(
                f"The frame has {len(frame):,} bytes, past the server's limit of {self.info.max_frame_bytes:,}. "
                "Scale it down.",
                "frame_too_large",
            )
        score = await self._ask(self._socket, StreamScore, chain(earlier, [frame]))
        self._history.keep(frame)
        self._recent.append(score.progress)
        return score

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        backoff, self._busy = Backoff(self._retry_seconds), True
        try:
            while True:
                try:
                    return await attempt()
                except BaseException as error:  # After a cancellation too, a late reply must not meet the next frame.
                    await self._disconnect()
                    if not isinstance(error, HeadwayError):
                        raise
                    await self._transport.sleep(backoff.after(error, self._transport.reached))
        finally:
            self._busy = False

    def _check_free(self) -> None:
        if self._history.file.closed:
            raise RequestError("The stream is closed. Open another for the next episode.", "stream_closed")
        if self._process != os.getpid():
            raise RequestError("The stream was opened before a fork. Open one in each process.", "stream_closed")
        if self._busy:
            raise RequestError("A stream scores one frame at a time. Wait for the last push.", "stream_busy")

    async def push(self, frame: Picture) -> StreamScore:
        """Score the next frame: a uint8 array [H,W,3], a PIL image, or an image file's path or bytes.

        If this raises, the frame is no part of the episode, and the stream can carry on.
        """
        self._check_free()
        data = encode(frame)
        self._history.stage(data)
        return await self._persist(lambda: self._score(data))

    async def _disconnect(self) -> None:
        self._socket = None
        await self._connection.aclose()

    async def close(self) -> None:
        if self._process == os.getpid():  # A forked child would end its parent's connection.
            self._history.file.close()
            await self._disconnect()

    async def __aenter__(self) -> Self:
        self._check_free()
        if not self.info:
            try:
                await self._persist(self._open)
            except BaseException:
                await self.close()
                raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
