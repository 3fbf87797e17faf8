"""The client for code that does not use asyncio."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from headway.client.api import RETRY_SECONDS, TIMEOUT, AsyncClient
from headway.client.stream import AsyncStream
from headway.client.transport import BlockingTransport
from headway.client.uploads import Picture
from headway.schema import StreamReady

P = ParamSpec("P")
T = TypeVar("T")


def _finish(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("A blocking call suspended.")


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return _finish(method(self._core, *arguments, **keywords))

    return call


class _Core(AsyncClient):
    _transport_kind = BlockingTransport


class Stream:
    """One episode. If its connection is lost, `push` opens another and replays the frames so far."""

    def __init__(self, core: AsyncStream) -> None:
        self._core = core

    push = _blocking(AsyncStream.push)
    close = _blocking(AsyncStream.close)

    @property
    def info(self) -> StreamReady | None:
        """Which weights score the stream, and how. Set once it has opened."""
        return self._core.info

    def __enter__(self) -> Self:
        _finish(self._core.__aenter__())
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Client:
    """A Headway server. Threads may share one.

    `url` defaults to $HEADWAY_URL, then to http://localhost:8000, and `api_key` to $HEADWAY_API_KEY. `timeout` is the
    seconds to wait for one reply. A busy, loading or restarting server is tried again for `retry_seconds`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = TIMEOUT,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        self._core = _Core(url, api_key, timeout=timeout, retry_seconds=retry_seconds)

    progress = _blocking(AsyncClient.progress)
    preference = _blocking(AsyncClient.preference)
    models = _blocking(AsyncClient.models)
    wait_ready = _blocking(AsyncClient.wait_ready)
    close = _blocking(AsyncClient.close)

    def stream(self, task: str | None = None, *, goal: Picture | None = None, **options: Any) -> Stream:
        """One episode, scored a frame at a time. `options` are those of `WS /stream`, such as `model` and `context`."""
        return Stream(self._core.stream(task, goal=goal, **options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
