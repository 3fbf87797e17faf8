"""Gives each request an id, and leaves a count and a log line for it. Nothing that it carried is recorded."""

import asyncio
import logging
import os
import re
import time

from opentelemetry import trace
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headway.errors import Unavailable
from headway.server.logs import request_id
from headway.server.metrics import Metrics
from headway.server.problems import OUTCOME, respond

log = logging.getLogger("headway.requests")
PROBES = ("/health", "/health/live", "/metrics")
"""They come every few seconds, so they are counted, but neither logged nor traced."""
_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")


class Observe:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        offered = Headers(scope=scope).get("x-request-id", "")
        identity = offered if _ID.fullmatch(offered) else os.urandom(8).hex()
        request_id.set(identity)
        span = trace.get_current_span()
        span.set_attribute("headway.request_id", identity)
        if scope.get("query_string"):  # A client may have put its key there.
            span.set_attribute("url.query", "REDACTED")
        began, status = time.perf_counter(), None

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] in ("http.response.start", "websocket.http.response.start", "websocket.accept"):
                status = message.get("status", 200)
                message["headers"] = [*message.get("headers", []), (b"x-request-id", identity.encode())]
            await send(message)

        try:
            await self.app(scope, receive, stamped)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, Exception):
                log.exception("A request failed")
                failure = error
            else:  # Only a shutdown that has run out of time cancels a request.
                failure = Unavailable("The server shut down before it could finish. Try again.", "shutting_down")
            if status is None:
                await (await respond(HTTPConnection(scope), failure))(scope, receive, stamped)
        finally:
            self._record(scope, status or 500, time.perf_counter() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route, outcome = getattr(scope.get("route"), "path", "other"), scope.get(OUTCOME)
        status = outcome.status if outcome else status
        self.metrics.count(route, status)
        if route not in PROBES:
            fields = {
                "method": scope.get("method", "WS"),
                "route": route,
                "status": status,
                "code": outcome and outcome.code,
                "ms": round(1000 * seconds, 1),
                "client": (scope.get("client") or [None])[0],
            }
            log.log(logging.WARNING if status >= 500 else logging.INFO, "request", extra={"fields": fields})
