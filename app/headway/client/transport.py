"""HTTP, WebSockets and sleep, on asyncio or blocking, with the libraries' failures as Headway's errors."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from socket import SHUT_RDWR
from typing import Any, NamedTuple

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidProxy, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect as connect_blocking

from headway.client.replies import refusal
from headway.client.route import DEFAULT_URL, address, certificates, proxy_for
from headway.errors import BadReply, ConfigError, TimedOut, TooLarge, Unreachable

CONNECT_SECONDS = 10.0


class Socket(NamedTuple):
    send: Callable[[str | bytes], Awaitable[None]]
    receive: Callable[[], Awaitable[str | bytes]]


class Transport:
    """One server, on asyncio."""

    _pool_kind: type[httpx.AsyncClient | httpx.Client] = httpx.AsyncClient

    def __init__(self, url: str | None, api_key: str | None, timeout: float | None) -> None:
        self._url = address((url or os.environ.get("HEADWAY_URL") or DEFAULT_URL).strip())
        self.name = str(self._url.copy_with(userinfo=b"")).rstrip("/")
        self.reached = False
        """Whether the server has ever taken a connection."""
        key = (api_key or os.environ.get("HEADWAY_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("An API key is sent in a header, so it must be printable ASCII.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout
        self._socket_url = str(self._url.join("stream")).replace("http", "ws", 1)
        self._proxy, trusted = proxy_for(self._url), certificates(self._url)
        connecting = min(timeout or CONNECT_SECONDS, CONNECT_SECONDS)
        self._socket_options: dict[str, Any] = {
            "additional_headers": self._headers,
            "compression": None,
            "open_timeout": connecting,
            "close_timeout": 1,
            "proxy": self._proxy,
            **({"ssl": trusted} if self._url.scheme == "https" else {}),
        }
        self._new_pool = partial(
            self._pool_kind,
            headers=self._headers,
            timeout=httpx.Timeout(timeout, connect=connecting, pool=None),
            proxy=self._proxy,
            verify=trusted,
            trust_env=False,
        )
        try:
            self._pools = {os.getpid(): self._new_pool()}
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise self._bad_proxy(error) from None

    @property
    def _pool(self) -> Any:
        """A forked child has its own. On its parent's connections it could read the reply to another's request."""
        return self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), self._new_pool())

    def _bad_proxy(self, error: Exception) -> ConfigError:
        cause = error if isinstance(error, ImportError) else "its address is malformed"  # which may hold a password
        return ConfigError(f"The environment's proxy cannot be used ({cause}). Or add {self._url.host} to NO_PROXY.")

    @contextmanager
    def _translated(self, opening: bool = False) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as error:
            raise refusal(self.name, error.response.status_code, bytes(error.response.body)) from None
        except (ImportError, InvalidProxy) as error:
            raise self._bad_proxy(error) from None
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
            if opening or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                way = " through the environment's proxy, which NO_PROXY turns off" if self._proxy else ""
                raise Unreachable(
                    f"Cannot connect to {self.name}{way} ({cause}). "
                    "Check the address, and that `headway serve` is running."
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

    async def _request(self, method: str, url: httpx.URL, **arguments: Any) -> httpx.Response:
        return await self._pool.request(method, url, **arguments)

    async def _open(self, stack: AsyncExitStack) -> Socket:
        socket = await stack.enter_async_context(connect(self._socket_url, **self._socket_options))

        async def send(message: str | bytes) -> None:
            try:
                async with asyncio.timeout(self._timeout):
                    await socket.send(message)
            except (TimeoutError, asyncio.CancelledError):
                socket.transport.abort()  # A polite close would wait behind the frame.
                raise

        async def receive() -> str | bytes:
            async with asyncio.timeout(self._timeout):  # `wait_for` can swallow a cancellation in Python 3.11.
                return await socket.recv()

        return Socket(send, receive)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._pool.aclose()


class BlockingTransport(Transport):
    """The same calls, which block where those would suspend."""

    _pool_kind = httpx.Client

    async def _request(self, method: str, url: httpx.URL, **arguments: Any) -> httpx.Response:
        return self._pool.request(method, url, **arguments)

    async def _open(self, stack: AsyncExitStack) -> Socket:
        socket = stack.enter_context(connect_blocking(self._socket_url, **self._socket_options))

        async def send(message: str | bytes) -> None:
            """The library's own has no timeout, and holds the lock that its pings and `close` need."""
            late = threading.Event()

            def cut_off() -> None:
                late.set()
                with suppress(OSError):
                    socket.socket.shutdown(SHUT_RDWR)

            watch = threading.Timer(min(self._timeout or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), cut_off)
            watch.start()
            try:
                socket.send(message)
            finally:
                watch.cancel()
                if late.is_set():
                    raise TimeoutError

        async def receive() -> str | bytes:
            return socket.recv(self._timeout)

        return Socket(send, receive)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def close(self) -> None:
        self._pool.close()
