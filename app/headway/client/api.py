"""The client's calls."""

import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Self

from headway.client.replies import Progress, read, refusal
from headway.client.retry import Backoff
from headway.client.stream import AsyncStream
from headway.client.transport import Transport
from headway.client.uploads import Picture, Source, Upload, encode
from headway.errors import HeadwayError, Overloaded, TimedOut, Unavailable, UnknownModel
from headway.schema import (
    M,
    ModelInfo,
    ModelList,
    Options,
    PreferenceOptions,
    PreferenceReply,
    ProgressOptions,
    parse,
)

log = logging.getLogger(__name__)
TIMEOUT, RETRY_SECONDS, POLL_SECONDS = 600.0, 120.0, 0.25


def _form(options: Options, files: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = options.model_dump(exclude_unset=True, exclude_none=True)
    texts = {name: ",".join(map(str, v)) if isinstance(v, list) else str(v) for name, v in fields.items()}
    return {"data": texts, "files": list(files)}


class AsyncClient:
    """A Headway server, from asyncio. `Client` describes the arguments."""

    _transport_kind = Transport

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = TIMEOUT,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        self._transport, self._retry_seconds = self._transport_kind(url, api_key, timeout), retry_seconds

    async def _call(self, kind: type[M], method: str, route: str, retry: bool = True, **arguments: Any) -> M:
        transport, backoff = self._transport, Backoff(self._retry_seconds if retry else 0)
        while True:
            try:
                reply = await transport.request(method, route, **arguments)
            except HeadwayError as error:
                pause = backoff.after(error, transport.reached)
            else:
                if reply.is_success:
                    return read(kind, reply.content)
                refused = refusal(transport.name, reply.status_code, reply.content)
                pause = backoff.after(refused, True, reply.headers.get("retry-after", ""))
            await transport.sleep(pause)

    async def progress(
        self, /, source: Source, task: str | None = None, *, goal: Picture | None = None, **options: Any
    ) -> Progress:
        """Progress and success for each sampled frame of a rollout.

        `source` is a video (a path, bytes or an open file), a uint8 array [T,H,W,3], or a list of images.
        `options` are the fields of `POST /progress`, such as `model`, `fps` and `mode`.
        """
        checked = parse(ProgressOptions, {"task": task, **options})
        with ExitStack() as stack:
            upload = Upload.of(source, checked, stack)
            files = [*upload.parts(), *([] if goal is None else [("goal", ("upload", encode(goal)))])]
            return upload.restored(await self._call(Progress, "POST", "progress", **_form(checked, files)))

    async def preference(self, /, a: Source, b: Source, task: str, **options: Any) -> PreferenceReply:
        """Which of two rollouts makes more progress: see `probability_a`. Both are sampled by the same `options`."""
        checked = parse(PreferenceOptions, {"task": task, **options})
        with ExitStack() as stack:
            first, second = Upload.of(a, checked, stack), Upload.of(b, checked, stack)
            form = _form(checked, [*first.parts("_a"), *second.parts("_b")])
            reply = await self._call(PreferenceReply, "POST", "preference", **form)
        return reply.model_copy(update={"a": first.restored(reply.a), "b": second.restored(reply.b)})

    async def models(self) -> list[ModelInfo]:
        """What the server serves, and in what state. The first is the default."""
        return (await self._call(ModelList, "GET", "models")).models

    async def wait_ready(self, timeout: float = TIMEOUT, *, model: str | None = None) -> ModelInfo:  # noqa: ASYNC109
        """Wait until the server is up and `model`, or its default, can score. One that has failed raises at once."""
        deadline, told = time.monotonic() + timeout, False
        while True:
            try:
                left = max(deadline - time.monotonic(), 1)
                served = {m.name: m for m in (await self._call(ModelList, "GET", "models", False, timeout=left)).models}
            except (Unavailable, Overloaded, TimedOut) as error:
                state = error.detail
            else:
                info = next(iter(served.values())) if model is None else served.get(model)
                if info is None:
                    raise UnknownModel(f"No model named {model!r} is served. Choose from {', '.join(served)}.")
                if info.state == "ready":
                    return info
                if info.state == "failed":
                    raise Unavailable(f"Model '{info.name}' is out of service. {info.detail}", "model_failed")
                state = f"Model '{info.name}' is {info.detail}."
            if time.monotonic() >= deadline:
                raise TimedOut(f"The server was not ready after {timeout:g} s. {state}")
            if not told:
                told = True
                log.info("Waiting for the server. %s", state)
            await self._transport.sleep(POLL_SECONDS)

    def stream(self, task: str | None = None, *, goal: Picture | None = None, **options: Any) -> AsyncStream:
        """One episode, scored a frame at a time. `options` are those of `WS /stream`, such as `model` and `context`."""
        return AsyncStream(self._transport, self._retry_seconds, goal, {"task": task, **options})

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
