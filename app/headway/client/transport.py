"""HTTP, WebSockets and sleep, on asyncio or blocking, with the libraries' failures as Headway's errors."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect as connect_blocking

from headway.client.replies import refusal
from headway.errors import BadReply, ConfigError, TimedOut, TooLarge, Unreachable

DEFAULT_URL = "http://localhost:8000"
CONNECT_SECONDS = 10.0


class Socket(NamedTuple):
    send: Callable[[str | bytes], Awaitable[None]]
    receive: Callable[[], Awaitable[str | bytes]]


def _address(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url.copy_with(path=url.path.rstrip("/") + "/")
    raise ConfigError(f"{text!r} is not a server's address. Write it like {DEFAULT_URL}.")


class Transport:
    """One server, on asyncio."""

    def __init__(self, url: str | None, api_key: str | None, timeout: float | None) -> None:
        self._url = _address((url or os.environ.get("HEADWAY_URL") or DEFAULT_URL).strip())
        self.name = str(self._url.copy_with(userinfo=b"")).rstrip("/")
        self.reached = False
        """Whether the server has ever taken a connection."""
        key = (api_key or os.environ.get("HEADWAY_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("An API key is sent in a header, so it must be printable ASCII.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout
        self._socket_url = str(self._url.join("stream")).replace("http", "ws", 1)
        self._socket_options: dict[str, Any] = {
            "additional_headers": self._headers,
            "compression": None,
            "open_timeout": min(timeout or CONNECT_SECONDS, CONNECT_SECONDS),
            "close_timeout": 1,
        }
        self._start(
            headers=self._headers,
            timeout=httpx.Timeout(timeout, connect=self._socket_options["open_timeout"], pool=None),
        )

    @contextmanager
    def _translated(self, opening: bool = False) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as error:
            raise refusal(self.name, error.response.status_code, bytes(error.response.body)) from None
        except httpx.DecodingError as error:
            raise BadReply(f"The reply from {self.name} cannot be read ({error}). Check any proxy.") from error
        except (httpx.TransportError, WebSocketException, OSError) as error:
            if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout | TimeoutError) and not opening:
                raise TimedOut(
                    f"{self.name} did not answer in time. Send fewer frames, or raise the client's timeout."
                ) from error
            if isinstance(error, ConnectionClosed) and error.rcvd and error.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
                raise TooLarge("The goal is past the server's limit. Scale it down.", "frame_too_large") from error
            cause = str(error) or type(error).__name__
            if opening or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                raise Unreachable(
                    f"Cannot connect to {self.name} ({cause}). Check the address, and that `headway serve` is running."
                ) from error
            self.reached = True
            raise Unreachable(f"The connection to {self.name} was lost ({cause}).", "connection_lost") from error
        self.reached = True

    async def request(self, method: str, route: str, **arguments: Any) -> httpx.Response:
        with self._translated():
            return await self._request(method, self._url.join(route), **arguments)

    async def open(self, stack: AsyncExitStack) -> Socket:
        """A socket to `/stream`, which closes with `stack`."""
        with self._translated(opening=True):
            return await self._open(stack)

    async def exchange(self, socket: Socket, messages: Iterator[str | bytes]) -> str | bytes:
        """Send messages, and return the one reply."""
        with self._translated():
            with suppress(ConnectionClosed):  # The server's last message may say why it closed.
                for message in messages:
                    await socket.send(message)
            return await socket.receive()

    def _start(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)

    async def _request(self, method: str, url: httpx.URL, **arguments: Any) -> httpx.Response:
        return await self._http.request(method, url, **arguments)

    async def _open(self, stack: AsyncExitStack) -> Socket:
        socket = await stack.enter_async_context(connect(self._socket_url, **self._socket_options))
        return Socket(socket.send, lambda: asyncio.wait_for(socket.recv(), self._timeout))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()


class BlockingTransport(Transport):
    """The same calls, which block where those would suspend."""

    def _start(self, **options: Any) -> None:
        self._blocking = httpx.Client(**options)

    async def _request(self, method: str, url: httpx.URL, **arguments: Any) -> httpx.Response:
        return self._blocking.request(method, url, **arguments)

    async def _open(self, stack: AsyncExitStack) -> Socket:
        socket = stack.enter_context(connect_blocking(self._socket_url, **self._socket_options))

        async def send(message: str | bytes) -> None:
            socket.send(message)

        async def receive() -> str | bytes:
            return socket.recv(self._timeout)

        return Socket(send, receive)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def close(self) -> None:
        self._blocking.close()
