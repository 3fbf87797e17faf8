"""Ends the connection of a refused request, once its client can have read why."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TRY_ELSEWHERE = (429, 503)
"""A Kubernetes Service balances connections, so a retry reaches another replica only on a new one."""


class Refusals:
    """Most clients look for the answer only once they have sent the body, and lose it if the server hangs up first.

    So the rest of a body is read and dropped, for `patience` seconds at most, before the answer is declared complete.
    """

    def __init__(self, app: ASGIApp, patience: float) -> None:
        self.app, self.patience = app, patience

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        unread = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > 0

        async def read() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.body":
                message["more_body"] = unread or message.get("more_body", False)
            elif unread or message["status"] in TRY_ELSEWHERE:
                MutableHeaders(scope=message)["connection"] = "close"
            await send(message)

        await self.app(scope, read, answer)
        if unread:
            with suppress(TimeoutError, asyncio.CancelledError):  # A shutdown that has run out of time cancels it.
                async with asyncio.timeout(self.patience):
                    while unread:
                        await read()
            await send({"type": "http.response.body"})
