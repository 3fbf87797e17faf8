"""How much the server takes on at once. What is past a limit is refused, as early as that can be known."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from fastapi import Request

from headway.config.settings import ServerSettings
from headway.errors import Overloaded, RequestError, TooLarge


class Admission:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self.streams = 0
        self._uploads: dict[object, int] = {}
        """The bytes received so far by each request that is being read, decoded or scored."""

    @property
    def requests(self) -> int:
        return len(self._uploads)

    @property
    def upload_bytes(self) -> int:
        return sum(self._uploads.values())

    @contextmanager
    def stream(self) -> Iterator[None]:
        if self.streams >= self._settings.max_streams:
            raise Overloaded(f"{self.streams} streams are open, which is --max-streams. Try again.")
        self.streams += 1
        try:
            yield
        finally:
            self.streams -= 1

    @contextmanager
    def request(self, request: Request) -> Iterator[AsyncIterator[bytes]]:
        """A place for a request, and its body. The place is held until the block ends."""
        declared, place = int(request.headers.get("content-length", 0)), object()
        self._check_size(declared, declared)
        if self.requests >= self._settings.max_requests:
            raise Overloaded(f"{self.requests} requests are under way, which is --max-requests. Try again.")
        self._uploads[place] = 0  # A declared length reserves nothing, since it may never come.
        try:
            yield self._body(request, place)
        finally:
            del self._uploads[place]

    def _check_size(self, size: int, more: int) -> None:
        one, everyone = self._settings.max_upload_bytes, self._settings.max_inflight_bytes
        if size > min(one, everyone):
            flag = "--max-upload-bytes" if one <= everyone else "--max-inflight-bytes"
            raise TooLarge(f"The request is past the limit of {min(one, everyone):,} bytes, which {flag} sets.")
        if self.upload_bytes + more > everyone:
            raise Overloaded(f"Uploads under way would pass {everyone:,} bytes, --max-inflight-bytes. Try again.")

    async def _body(self, request: Request, place: object) -> AsyncIterator[bytes]:
        """Waiting uses up the sender's patience, and bytes earn it back, so a trickle runs out as a stall does."""
        most, rate = self._settings.upload_idle_seconds, self._settings.min_upload_rate
        clock, chunks, patience = asyncio.get_running_loop().time, request.stream(), most
        while True:
            began = clock()
            try:
                async with asyncio.timeout(patience):
                    chunk = await anext(chunks, None)
            except TimeoutError:
                raise RequestError(
                    f"The upload stalled for {most:g} s or fell under {rate:,} bytes a second, which "
                    "--upload-idle-seconds and --min-upload-rate set. Send it again.",
                    "upload_too_slow",
                ) from None
            if chunk is None:
                return
            patience = min(most, patience - (clock() - began) + len(chunk) / rate)
            self._check_size(self._uploads[place] + len(chunk), len(chunk))
            self._uploads[place] += len(chunk)
            yield chunk
