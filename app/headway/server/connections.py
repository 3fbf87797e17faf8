"""Uvicorn's protocols, with what no setting gives: limits on headers, and streams that outlast a shutdown's start.

This is the only module that builds on uvicorn's internals.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

MAX_HEAD_BYTES = 2**16


class Http(HttpToolsProtocol):
    """Ends a connection that takes too long or too many bytes over its headers."""

    def __init__(self, patience: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._patience = patience
        self._timer: asyncio.TimerHandle | None = None
        self._head_bytes: int | None = 0
        """None while a body is expected."""

    def _wait(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._patience, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._wait()
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are past the limit of {MAX_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


class WebSocket(WebSocketsSansIOProtocol):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.close_timeout = 2  # A refused stream counts against no limit, so it must not stay.

    def shutdown(self) -> None:
        """The route closes its stream, once the frame in hand has been answered."""
